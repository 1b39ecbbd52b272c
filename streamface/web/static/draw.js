// Canvas rendering for the live page.

export const PLOT_SPAN_S = 10;
export const ANGLE_NAMES = ["yaw", "pitch", "roll"];
const MAX_SAMPLE_GAP_S = 1.1;
// The iBUG contours: first landmark index, last landmark index, and whether the contour is closed.
const CONTOURS = [[0, 16], [17, 21], [22, 26], [27, 30], [31, 35], [36, 41, true], [42, 47, true], [48, 59, true], [60, 67, true]];
const NOSE_TIP = 30;
const IDENTIFIED_COLOR = "#3ddbb8";
const UNIDENTIFIED_COLOR = "#e8edf5";

export function decodeJpeg(base64) {
  return createImageBitmap(new Blob([Uint8Array.from(atob(base64), (character) => character.charCodeAt(0))]));
}

export function getFaceTitle(face) {
  if (face.name !== null) return face.name;
  if (Number.isInteger(face.person)) return `Person ${face.person}`;
  return face.track === null ? "Face" : `Face ${face.track}`;
}

// Returns CSS pixels per image pixel. The image is letterboxed in its canvas element.
function getDisplayScale(canvas, snapshot) {
  return Math.min(canvas.clientWidth / snapshot.width, canvas.clientHeight / snapshot.height);
}

export function findClickedFace(canvas, snapshot, event) {
  const scale = getDisplayScale(canvas, snapshot);
  const x = (event.offsetX - canvas.clientWidth / 2) / scale + snapshot.width / 2;
  const y = (event.offsetY - canvas.clientHeight / 2) / scale + snapshot.height / 2;
  const containsClick = ([left, top, width, height]) => x >= left && x <= left + width && y >= top && y <= top + height;
  return snapshot.faces.find(({ face }) => containsClick(face.box))?.face;
}

export function drawSnapshot(canvas, bitmap, snapshot, selectedKey) {
  canvas.style.aspectRatio = `${snapshot.width} / ${snapshot.height}`;
  const scale = getDisplayScale(canvas, snapshot);
  const context = resetContext(canvas, snapshot.width * scale, snapshot.height * scale);
  context.drawImage(bitmap, 0, 0, snapshot.width * scale, snapshot.height * scale);
  context.lineCap = context.lineJoin = "round";
  for (const { face } of snapshot.faces) {
    const box = face.box.map((value) => value * scale);
    context.strokeStyle = face.name === null ? UNIDENTIFIED_COLOR : IDENTIFIED_COLOR;
    drawCorners(context, box, face.track === selectedKey);
    if (face.landmarks) {
      const points = face.landmarks.map(([x, y]) => [(x + 0.5) * scale, (y + 0.5) * scale]);
      drawContours(context, points, face.visible);
      if (face.yaw !== null) drawHeadDirection(context, points[NOSE_TIP], face, box[2] * 0.8);
    }
    drawLabel(context, box, face);
  }
}

export function drawThumbnail(canvas, bitmap, snapshot, [x, y, width, height]) {
  const scale = bitmap.width / snapshot.width;
  const side = Math.max(width, height) * 1.35 * scale;
  const [left, top] = [(x + width / 2) * scale - side / 2, (y + height * 0.45) * scale - side / 2];
  const context = canvas.getContext("2d");
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, left, top, side, side, 0, 0, canvas.width, canvas.height);
}

export function drawPlot(canvas, history, now) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  const context = resetContext(canvas, width, height);
  const style = getComputedStyle(canvas);
  const getColor = (name) => style.getPropertyValue(`--${name}`);
  const maxAngleDeg = Math.max(20, ...history.flatMap(({ angles }) => angles.map(Math.abs)));
  const limitDeg = Math.ceil(maxAngleDeg / 30) * 30;
  const [left, top, bottom] = [38, 8, height - 22];
  const timeToX = (t) => width - ((now - t) / PLOT_SPAN_S) * (width - left);
  const angleToY = (angle) => top + ((limitDeg - angle) / (2 * limitDeg)) * (bottom - top);

  context.font = `11px ${style.fontFamily}`;
  context.textAlign = "right";
  for (const angle of [-limitDeg, -limitDeg / 2, 0, limitDeg / 2, limitDeg]) {
    context.fillStyle = getColor("line");
    context.fillRect(left, Math.round(angleToY(angle)), width, 1);
    context.fillStyle = getColor("muted");
    context.fillText(`${angle}°`.replace("-", "−"), left - 7, angleToY(angle) + 4);
  }
  for (let ageS = 0; ageS < PLOT_SPAN_S; ageS += 2) {
    context.fillText(ageS ? `−${ageS} s` : "now", timeToX(now - ageS), height - 3);
  }
  context.lineWidth = 2;
  context.lineCap = context.lineJoin = "round";
  ANGLE_NAMES.forEach((name, index) => {
    context.strokeStyle = getColor(name);
    context.beginPath();
    history.forEach(({ t, angles }, sampleIndex) => {
      if (t - history[sampleIndex - 1]?.t > MAX_SAMPLE_GAP_S) context.moveTo(timeToX(t), angleToY(angles[index]));
      context.lineTo(timeToX(t), angleToY(angles[index]));
    });
    context.stroke();
  });
}

function resetContext(canvas, width, height) {
  const [widthPx, heightPx] = [width, height].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== widthPx || canvas.height !== heightPx) [canvas.width, canvas.height] = [widthPx, heightPx];
  const context = canvas.getContext("2d");
  context.resetTransform();
  context.clearRect(0, 0, widthPx, heightPx);
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

function drawCorners(context, [x, y, width, height], isSelected) {
  const [margin, armLength] = [width * 0.1, width * 0.18];
  context.lineWidth = isSelected ? 2.5 : 1.2;
  context.beginPath();
  for (const [cornerX, inwardX] of [[x - margin, armLength], [x + width + margin, -armLength]]) {
    for (const [cornerY, inwardY] of [[y - margin, armLength], [y + height + margin, -armLength]]) {
      context.moveTo(cornerX + inwardX, cornerY);
      context.arcTo(cornerX, cornerY, cornerX, cornerY + inwardY, armLength / 3);
      context.lineTo(cornerX, cornerY + inwardY);
    }
  }
  context.stroke();
}

function drawContours(context, points, visible) {
  context.lineWidth = 1.1;
  for (const [firstIndex, lastIndex, isClosed] of CONTOURS) {
    for (let startIndex = firstIndex; startIndex < (isClosed ? lastIndex + 1 : lastIndex); startIndex++) {
      const endIndex = startIndex === lastIndex ? firstIndex : startIndex + 1;
      context.globalAlpha = !visible || (visible[startIndex] && visible[endIndex]) ? 0.85 : 0.2;
      context.beginPath();
      context.moveTo(...points[startIndex]);
      context.lineTo(...points[endIndex]);
      context.stroke();
    }
  }
  context.globalAlpha = 1;
}

function drawHeadDirection(context, [x, y], face, length) {
  const [yaw, pitch] = [face.yaw, face.pitch].map((degrees) => (degrees * Math.PI) / 180);
  const tip = [x - length * Math.sin(yaw) * Math.cos(pitch), y - length * Math.sin(pitch)];
  context.strokeStyle = context.fillStyle = "#62adff";
  context.lineWidth = 2.5;
  context.beginPath();
  context.moveTo(x, y);
  context.lineTo(...tip);
  context.stroke();
  context.beginPath();
  context.arc(...tip, 3.5, 0, 2 * Math.PI);
  context.fill();
}

function drawLabel(context, [x, y, width], face) {
  const characters = [...getFaceTitle(face)];
  const text = characters.length > 24 ? `${characters.slice(0, 23).join("")}…` : characters.join("");
  context.font = "600 12px system-ui, sans-serif";
  context.textAlign = "center";
  const labelWidth = context.measureText(text).width + 16;
  const top = Math.max(2, y - width * 0.1 - 26);
  context.fillStyle = face.name === null ? "#05070bb8" : IDENTIFIED_COLOR;
  context.beginPath();
  context.roundRect(x + (width - labelWidth) / 2, top, labelWidth, 20, 10);
  context.fill();
  context.fillStyle = face.name === null ? UNIDENTIFIED_COLOR : "#06241e";
  context.fillText(text, x + width / 2, top + 14);
}
