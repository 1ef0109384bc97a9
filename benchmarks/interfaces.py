"""Time each feature through each interface, on a small and a large set of images, on one core.

The model is `folder`'s, briefly trained without the losses that need a download. Times are the processor time of all
processes, a command's start-up and the server's JSON included. A row's share is the time that its convolutions and
matrix products would take at the machine's measured rates, over the time that it took.
"""

import contextlib
import io
import os
import resource
import socket
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}

import numpy as np
import onnxruntime
import psutil
import requests
import steps
import torch
from common import hardware
from PIL import Image
from projects import run, scratch_project

import latentry
from latentry.data.named import read_sample
from latentry.pipeline import evaluate
from latentry.training.devices import precision_on

SMALL, LARGE, SIDE, STEPS_PER_IMAGE = 25, 400, 48, 0.2
MANY = 20_000
CHANGES = {"objective.losses": {}, "selection.rule": "elbo", "tune.trials": 0, "train.device": "cpu"}
FEW_SAMPLES = {"evaluate.elbo_samples": 1, "evaluate.nll_samples": 2}
INTERFACES = ("Pipeline", "Command", "Python", "Served", "ONNX")


def processor_time(work):
    def used():
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        running = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(recursive=True))
        return ended.ru_utime + ended.ru_stime + running

    before = used()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        own = steps.processor_time(work)
    return own + used() - before


def write_images(folder, count):
    """Write PNG files whose three channels are three digits, and return them as a batch in [0, 1]."""
    digits = read_sample()[0][1][: 3 * count].reshape(count, 3, 28, 28).transpose(0, 2, 3, 1)
    images = [Image.fromarray(one).resize((SIDE, SIDE)) for one in digits]
    for number, image in enumerate(images):
        (split := folder / {0: "val", 1: "test"}.get(number % 8, "train")).mkdir(exist_ok=True)
        image.save(split / f"{number:04}.png")
    return np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C") / 255


@contextlib.contextmanager
def served(name):
    """Yield a function that posts an operation to `mlflow models serve`, on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["mlflow", "models", "serve", "-m", f"models:/{name}/1", "--env-manager", "local", "-p", str(port)]
    store = {"MLFLOW_TRACKING_URI": f"sqlite:///{Path.cwd()}/mlflow.db"}

    def post(operation, inputs):
        body = {"inputs": inputs.tolist(), "params": {"operation": operation}}
        (answer := session.post(f"http://127.0.0.1:{port}/invocations", json=body)).raise_for_status()
        return np.array(answer.json()["predictions"], np.float32)

    with (
        requests.Session() as session,
        Path("server.log").open("w") as log,
        psutil.Popen(command, env=os.environ | store, stdout=log, stderr=log) as server,
    ):
        session.trust_env = False  # no proxy
        try:
            while True:
                with contextlib.suppress(requests.ConnectionError):
                    post("sample", np.zeros((1, 1, 1, 1)))
                    break
                if server.poll() is not None:
                    raise SystemExit(f"The server ended:\n{Path(log.name).read_text()}")
                time.sleep(0.5)
            yield post
        finally:
            for process in [*server.children(recursive=True), server] if server.poll() is None else []:
                process.terminate()


def training(changes):
    """Return the features that make and judge the model of the project here, each with its interfaces."""
    for stage in ("fetch", "validate", "prepare", "tune"):
        run("latentry", stage)
    return {
        "train": {
            "Pipeline": partial(run, "latentry", "train"),
            "Python": partial(latentry.fit, "images", "folder", changes),
        },
        "evaluate, with baselines": {"Pipeline": partial(run, "latentry", "evaluate"), "counted": evaluate.run},
        "evaluate": {"Python": lambda: latentry.evaluate(latentry.load("models/vae"), "images", FEW_SAMPLES)},
    }


def inference(model, x, post):
    """Return the features of a trained model, each with its interfaces. The images `x` are also in ./images."""
    vae, count, options = latentry.load(model / "models/vae"), len(x), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    graphs = {file.stem: onnxruntime.InferenceSession(file, options) for file in (model / "onnx").glob("*.onnx")}
    z = vae.encode(x).centre.detach().numpy()

    def onnx(names, given):
        for name in names:
            given = graphs[name].run(None, {graphs[name].get_inputs()[0].name: given})[0]

    def command(name, *words):
        return partial(run, "latentry", name, str(model / "models/vae"), *map(str, words))

    ways = {
        "sample": (
            command("sample", "-n", count),
            partial(vae.sample, count),
            np.arange(count).reshape(-1, 1, 1, 1),
            partial(onnx, ["sampler", "decoder"], np.random.default_rng(0).standard_normal(z.shape, np.float32)),
        ),
        "encode": (command("encode", "images", "z"), partial(vae.encode, x), x, partial(onnx, ["encoder"], x)),
        "decode": (
            command("decode", "z", "decoded"),
            partial(vae.decode_mean, z),
            z[:, :, None, None],
            partial(onnx, ["decoder"], z),
        ),
        "reconstruct": (
            command("reconstruct", "images", "-n", count),
            partial(vae.reconstruct, x),
            x,
            partial(onnx, ["encoder", "decoder"], x),
        ),
        "score": (command("score", "images"), partial(latentry.score, vae, x), x, None),
    }
    return {
        name: {"Command": shell, "Python": torch.no_grad()(python), "Served": partial(post, name, body), "ONNX": graph}
        for name, (shell, python, body, graph) in ways.items()
    }


def print_rows(features, count, rates):
    """Python's turn comes last, after a call that counts the FLOPs and warms it up."""
    for name, ways in features.items():
        seconds = {one: processor_time(ways[one]) for one in INTERFACES if ways.get(one) and one != "Python"}
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            flops = steps.flops(ways.get("counted") or ways["Python"])
        if "Python" in ways:
            seconds["Python"] = processor_time(ways["Python"])
        rate = rates[precision_on(torch.device("cpu")) if name == "train" else "float32"]
        ideal = sum(flops[kind] / rate[kind] for kind in flops)
        cells = [f"{seconds[one]:.3g} s, {ideal / seconds[one]:.0%}" if one in seconds else "" for one in INTERFACES]
        print(f"| {name}", count, *cells, sep=" | ", end=" |\n", flush=True)


def print_many(model, x):
    """Set `encode` and `score` on many files beside the bare network, and beside decoding alone."""
    (folder := Path("many")).mkdir()
    for number in range(MANY):
        image = np.roll(x[number % len(x)], divmod(number // len(x), 8), (1, 2))
        Image.fromarray((255 * image).round().astype(np.uint8).transpose(1, 2, 0)).save(folder / f"{number:05}.png")
    vae, decoded = latentry.load(model), []
    decoding = processor_time(lambda: decoded.extend(np.asarray(Image.open(file)) for file in folder.iterdir()))
    batches = (torch.from_numpy(np.stack(decoded)).movedim(-1, 1).contiguous() / 255).split(vae.batch_size)
    print(
        f"\n| On {MANY:,} files | Command | Bare network | Decoding | Share of the slower's rate |\n|---|{'--:|' * 4}"
    )
    for name, network, out in (("encode", vae.encode, ["many-z"]), ("score", vae.reconstruct, ["--out", "many.csv"])):
        bare = processor_time(torch.no_grad()(lambda network=network: deque(map(network, batches), 0)))
        whole = processor_time(partial(run, "latentry", name, str(model), str(folder), *out))
        print(f"| {name} | {whole:.1f} s | {bare:.1f} s | {decoding:.1f} s | {max(bare, decoding) / whole:.0%} |")


def main():
    rates = {}
    for name in dict.fromkeys(["float32", precision_on(torch.device("cpu"))]):
        kinds = {"convolution": steps.convolution_rate, "matrix": steps.matrix_rate}
        rates[name] = {kind: rate(getattr(torch, name), steps.processor_time) for kind, rate in kinds.items()}
        print(f"{name}:", ", ".join(f"{kind} {rate / 1e9:.0f} GFLOP/s" for kind, rate in rates[name].items()))
    print(f"`import torch`: {processor_time(partial(run, sys.executable, '-c', 'import torch')):.2f} s")
    print(f"\n| Feature | Images | {' | '.join(INTERFACES)} |\n|---|--:|{'--:|' * len(INTERFACES)}")
    with contextlib.ExitStack() as stack:
        for count in (SMALL, LARGE):
            changes = CHANGES | {"train.max_steps": round(STEPS_PER_IMAGE * count)}
            settings = [f"{key}={value}" for key, value in changes.items()] + ["registry.name=timed"]
            x = write_images(images := Path(stack.enter_context(tempfile.TemporaryDirectory())), count)
            project = stack.enter_context(scratch_project(*settings, f"data.source={images}", recipe="folder"))
            Path("images").symlink_to(images)
            print_rows(training(changes), count, rates)
            if count == SMALL:  # its model serves both sizes
                for words in (
                    ["train-2d"],
                    ["report"],
                    ["register"],
                    ["pull", "models/vae", "onnx", "--format", "onnx"],
                ):
                    run("latentry", *words)
                model, post = project, stack.enter_context(served("timed"))
            print_rows(inference(model, x, post), count, rates)
        print_many(model / "models/vae", x)


if __name__ == "__main__":
    print(hardware())
    main()
