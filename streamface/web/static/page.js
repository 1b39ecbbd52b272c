// The live page. It requests one snapshot at a time, so a slow or hidden page adds no load to the run.
// Names are untrusted text: they are only assigned to textContent, or drawn on a canvas.

import { ANGLE_NAMES, PLOT_SPAN_S, decodeJpeg, drawSnapshot, drawPlot, drawThumbnail, findClickedFace, getFaceTitle } from "./draw.js";

const ABSENCE_TIMEOUT_S = 3;
const $ = (selector, parent = document) => parent.querySelector(selector);
const cloneTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);
const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

const people = new Map(); // track id -> { row, face, angles, lastSequence, lastSeenT, history }
let source, snapshot, selectedKey, hasGallery, toastTimer;

class ApiError extends Error {}

async function callApi(name, body = {}) {
  const response = await fetch(`api/${name}`, { method: "POST", body: JSON.stringify(body) });
  if (response.status === 409) throw new ApiError((await response.json()).error);
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

// Calls `refresh` every `intervalMs` while the document is visible.
async function pollWhileVisible(refresh, intervalMs, onError = () => {}) {
  for (;;) {
    try {
      await (document.hidden ? sleep(250) : refresh());
      if (intervalMs) await sleep(intervalMs);
    } catch (error) {
      onError(error);
      await sleep(1000);
    }
  }
}

function showToast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 4000 + 40 * text.length);
}

// Runs `action` on submit. If it throws, `dialog` stays open and shows the error.
function openDialog(dialog, action) {
  const [form, submitButton] = [$("form", dialog), $(".actions :last-child", dialog)];
  $(".error", form).textContent = "";
  $(".cancel", form).onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    submitButton.disabled = true;
    try {
      showToast(await action());
      dialog.close();
      await refreshGallery();
    } catch (error) {
      $(".error", form).textContent = error instanceof ApiError ? error.message : "The run is not responding.";
    }
    submitButton.disabled = false;
  };
  dialog.showModal();
}

function openEnrollDialog({ face, row }) {
  // Pin the track's views now, so that the name applies to the face shown in the dialog.
  const trackRequest = { source, track: face.track };
  const pinRequest = callApi("hold", trackRequest).catch(() => {}); // If the run has stopped, the enroll request reports it.
  $("#enroll canvas").getContext("2d").drawImage($("canvas", row), 0, 0);
  $("#enroll input").value = face.name ?? "";
  openDialog($("#enroll"), () => pinRequest.then(() => callApi("enroll", { ...trackRequest, name: $("#enroll input").value })));
}

function openRemoveDialog(name) {
  $("#remove h2").textContent = `Remove ${name}?`;
  openDialog($("#remove"), () => callApi("remove", { name }));
}

async function setNeutralPose(track) {
  try {
    await callApi("recenter", { source, track });
    people.forEach((person) => (person.history = []));
  } catch (error) {
    showToast(error.message);
  }
}

function renderState(state, reason) {
  $("#state").textContent = $("#state").dataset.state = state;
  const notices = {
    offline: `The source is offline${reason ? `: ${reason}` : ""}`,
    failed: reason ?? "The source failed.",
    ended: snapshot ? "" : "This source has ended.",
    stopped: snapshot ? "" : "The run has stopped.",
  };
  const noticeText = notices[state] ?? (snapshot ? "" : "Waiting for the first frame…");
  $("#notice").textContent = noticeText;
  $("#notice").hidden = !noticeText;
}

function renderStats(stats) {
  $("#fps").textContent = stats?.fps.toFixed(1) ?? "–";
  $("#dropped").textContent = stats?.dropped ?? "–";
  const stages = Object.entries(stats?.stage_ms ?? {});
  const maxDurationMs = Math.max(...stages.map(([, durationMs]) => durationMs), 0.001);
  $("#stages").replaceChildren(...stages.map(([name, durationMs]) => {
    const row = cloneTemplate("#stage-row");
    $(".name", row).textContent = name;
    $(".bar", row).style.setProperty("--fraction", `${(100 * durationMs) / maxDurationMs}%`);
    $(".note", row).textContent = `${durationMs.toFixed(2)} ms`;
    return row;
  }));
}

function addPerson(key) {
  const person = { row: cloneTemplate("#person-row"), history: [] };
  $(".select-person", person.row).onclick = () => (selectedKey = key);
  $(".add", person.row).onclick = () => openEnrollDialog(person);
  $("#people").append(person.row);
  people.set(key, person);
  return person;
}

function removePeople(shouldRemove) {
  for (const [key, person] of people) {
    if (shouldRemove(person)) {
      person.row.remove();
      people.delete(key);
    }
  }
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function renderPeople(bitmap, samples) {
  const now = snapshot.t;
  snapshot.faces.forEach(({ face, angles }, index) => {
    const key = face.track ?? `untracked ${index}`;
    const person = Object.assign(people.get(key) ?? addPerson(key), { face, angles, lastSequence: snapshot.number, lastSeenT: now });
    drawThumbnail($("canvas", person.row), bitmap, snapshot, face.box);
    const similarityText = face.similarity === null ? "Identified" : `Similarity ${face.similarity.toFixed(2)}`;
    setText($(".name", person.row), getFaceTitle(face));
    setText($(".note", person.row), face.name === null ? "Not identified" : similarityText);
    const enrollButton = $(".add", person.row);
    setText(enrollButton, face.name === null ? "Enrol" : "Add views");
    enrollButton.classList.toggle("primary", face.name === null);
    enrollButton.hidden = !hasGallery || !face.landmarks;
    person.row.classList.toggle("identified", face.name !== null);
  });
  for (const sample of samples) people.get(sample.track)?.history.push(sample);
  removePeople(({ lastSequence, lastSeenT }) => lastSequence !== snapshot.number && (snapshot.file || now - lastSeenT > ABSENCE_TIMEOUT_S));
  if (!people.has(selectedKey)) selectedKey = people.keys().next().value;
  for (const [key, person] of people) {
    person.history = person.history.filter(({ t }) => now - t <= PLOT_SPAN_S);
    person.row.classList.toggle("selected", key === selectedKey);
    person.row.classList.toggle("absent", person.lastSequence !== snapshot.number);
  }
}

function renderPose() {
  const person = people.get(selectedKey);
  const visiblePerson = person?.lastSequence === snapshot?.number ? person : undefined;
  $("#pose-title").textContent = person ? getFaceTitle(person.face) : "";
  $("#recenter").disabled = !visiblePerson?.angles;
  ANGLE_NAMES.forEach((name, index) => {
    const degrees = visiblePerson?.angles && Math.round(visiblePerson.angles[index] * 10) / 10;
    $(`#${name}`).textContent = visiblePerson?.angles ? `${degrees.toFixed(1)}°`.replace("-", "−") : "–";
  });
  const position = visiblePerson?.face.position;
  $("#distance").textContent = position ? `${(Math.hypot(...position) / 1000).toFixed(2)} m` : "–";
  drawPlot($("#plot"), person?.history ?? [], snapshot?.t ?? 0);
}

async function refreshSnapshot() {
  const requestedSource = source;
  const response = await callApi("next", { source, after: snapshot?.number ?? 0 });
  const bitmap = response.snapshot && (await decodeJpeg(response.snapshot.jpeg));
  if (requestedSource !== source) return;
  if (bitmap) {
    snapshot = response.snapshot;
    renderPeople(bitmap, response.samples);
    drawSnapshot($("#video"), bitmap, snapshot, selectedKey);
    bitmap.close();
    const seconds = (snapshot.t % 60).toFixed(3).slice(0, -2).padStart(4, "0");
    $("#timestamp").textContent = snapshot.file ?? `${Math.floor(snapshot.t / 60)}:${seconds}`;
  }
  if (response.state === "offline") removePeople(() => true);
  $("#timestamp").hidden = !snapshot;
  $("#reset-neutral").hidden = !response.recentered;
  renderState(response.state, response.reason);
  renderStats(response.stats);
  renderPose();
  if (response.state === "ended" && response.online !== null) selectSource(response.online);
}

async function refreshLighting() {
  const track = people.get(selectedKey)?.face.track ?? null;
  const crops = track === null ? null : await callApi("lighting", { source, track });
  for (const name of ["before", "after"]) {
    const canvas = $(`#${name}`);
    const bitmap = crops && (await decodeJpeg(crops[name]));
    canvas.getContext("2d").clearRect(0, 0, canvas.width, canvas.height);
    if (bitmap) canvas.getContext("2d").drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  }
}

let renderedGalleryJson;
async function refreshGallery() {
  const entries = await callApi("gallery");
  if (JSON.stringify(entries) === renderedGalleryJson) return;
  renderedGalleryJson = JSON.stringify(entries);
  $("#gallery").replaceChildren(...entries.map(([name, viewCount]) => {
    const row = cloneTemplate("#gallery-row");
    $(".name", row).textContent = name;
    $(".note", row).textContent = viewCount === 1 ? "1 view" : `${viewCount} views`;
    $("button", row).onclick = () => openRemoveDialog(name);
    return row;
  }));
}

function selectSource(name) {
  [source, snapshot] = [name, undefined];
  $("#source").value = name;
  document.title = `${name} · streamface`;
  removePeople(() => true);
}

const runInfo = await callApi("run");
hasGallery = runInfo.gallery !== null;
$("#gallery-name").textContent = runInfo.gallery ?? "";
$("#gallery-hint").textContent = hasGallery
  ? "Nobody is enrolled yet. Press Enrol beside a face."
  : "To enrol and recognise people, run again with --gallery people.db.";
$("#source").replaceChildren(...runInfo.sources.map((name) => new Option(name, name)));
$("#source").disabled = runInfo.sources.length < 2;
$("#source").onchange = (event) => selectSource(event.target.value);
$("#video").onclick = (event) => (selectedKey = (snapshot && findClickedFace(event.target, snapshot, event)?.track) ?? selectedKey);
$("#recenter").onclick = () => setNeutralPose(people.get(selectedKey).face.track);
$("#reset-neutral").onclick = () => setNeutralPose(null);

selectSource(runInfo.sources[0]);
pollWhileVisible(refreshSnapshot, 0, (error) => {
  if (!(error instanceof TypeError)) console.error(error);
  if (!["ended", "failed"].includes($("#state").dataset.state)) renderState("stopped");
});
pollWhileVisible(refreshLighting, 350, (error) => error instanceof ApiError && showToast(error.message));
if (hasGallery) pollWhileVisible(refreshGallery, 3000, (error) => error instanceof ApiError && showToast(error.message));
