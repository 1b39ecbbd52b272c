// Print head poses from Node.js: npm install
//
// streamface run 0 --publish tcp://127.0.0.1:5555
// node poses.mjs tcp://127.0.0.1:5555

import { decode } from "@msgpack/msgpack";
import { Subscriber } from "zeromq";

const socket = new Subscriber();
socket.subscribe("pose/");
socket.connect(process.argv[2]);
for await (const [, payload] of socket) {
  const event = decode(payload);
  for (const face of event.faces) {
    console.log(`frame ${event.frame}: face ${face.track} yaw ${face.yaw.toFixed(1)}`);
  }
}
