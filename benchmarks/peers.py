"""The loops that a user would write by hand: `python -m benchmarks.peers NAME FEATURES`.

Each binds free ports and prints them. None validates, records or raises alarms, and each publishes one frame.
"""

import sys

import msgpack
import numpy as np
import zmq

from benchmarks.rig import FREE, labelled


def numpy_loop(receive, publish, d):
    coefficients, intercept = np.ones(d), -1.0
    pack, unpack = msgpack.Packer().pack, msgpack.unpackb
    while True:
        message = unpack(receive())
        score = float(coefficients.dot(message["x"])) + intercept
        publish(
            pack({"source": message["source"], "seq": message["seq"], "score": score, "level": score > 2})
        )


def river_loop(receive, publish, d):
    from river.linear_model import LogisticRegression

    model = LogisticRegression()
    for x, y in zip(*labelled(200, d), strict=True):
        model.learn_one(dict(enumerate(x.tolist())), bool(y))
    pack, unpack = msgpack.Packer().pack, msgpack.unpackb
    while True:
        message = unpack(receive())
        score = model.predict_proba_one(dict(enumerate(message["x"])))[True]
        publish(
            pack({"source": message["source"], "seq": message["seq"], "score": score, "level": score > 0.9})
        )


def sklearn_loop(receive, publish, d):
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    model = LinearDiscriminantAnalysis(solver="lsqr").fit(*labelled(2000, d))
    pack, unpack = msgpack.Packer().pack, msgpack.unpackb
    while True:
        message = unpack(receive())
        x = message["x"]
        scores = model.decision_function(np.frombuffer(x, "<f4").reshape(-1, d) if type(x) is bytes else [x])
        decided = {"score": scores.tobytes(), "level": (scores > 2).tobytes()}
        publish(pack({"source": message["source"], "seq": message["seq"], **decided}))


def main(name, d):
    context = zmq.Context()
    sockets = [context.socket(kind) for kind in (zmq.PULL, zmq.PUB, zmq.REP)]
    sockets[1].sndhwm = 0
    for socket in sockets:
        socket.bind(FREE)
    print(*(socket.last_endpoint.decode() for socket in sockets), flush=True)
    ingest, publish, request = sockets
    while name == "echo":
        request.send(request.recv())
    globals()[f"{name}_loop"](ingest.recv, publish.send, d)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
