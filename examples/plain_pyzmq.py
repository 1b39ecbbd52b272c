"""Print head poses without the streamface package: pip install pyzmq msgpack

streamface run 0 --publish tcp://127.0.0.1:5555
python plain_pyzmq.py tcp://127.0.0.1:5555
"""

import sys

import msgpack
import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.subscribe(b"pose/")
socket.connect(sys.argv[1])
while True:
    topic, payload = socket.recv_multipart()
    event = msgpack.unpackb(payload)
    for face in event["faces"]:
        print(f"frame {event['frame']}: face {face['track']} yaw {face['yaw']:.1f}", flush=True)
