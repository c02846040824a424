"""Benchmark `synth classify` and `synth demo` as processes, against pandas and scikit-learn.

python -m benchmarks.classify DATA_DIRECTORY [table validation pictures demos]
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measure import parse_arguments, print_header, print_row

FEATURE_NAMES = list("abcdef")
PEER_SETUP_SCRIPT = """
import sys, numpy as np
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
model = KNeighborsClassifier(5, n_jobs=-1)
"""
PEER_TABLE_SCRIPT = f"""{PEER_SETUP_SCRIPT}
import pandas as pd
train = pd.read_csv(sys.argv[1])
X, y, model = train.drop(columns="kind"), train["kind"], make_pipeline(StandardScaler(), model)
"""
PEER_PREDICT_SCRIPT = f"""{PEER_TABLE_SCRIPT}
proba = model.fit(X, y).predict_proba(pd.read_csv(sys.argv[2]))
pd.DataFrame(dict(prediction=model.classes_[proba.argmax(1)], confidence=proba.max(1))).to_csv("peer.csv")
"""
PEER_VALIDATE_SCRIPT = f"""{PEER_TABLE_SCRIPT}
from sklearn.model_selection import cross_val_score
print(cross_val_score(model, X, y).mean())
"""
PEER_IMAGES_SCRIPT = f"""{PEER_SETUP_SCRIPT}
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from PIL import Image
from sklearn.model_selection import StratifiedKFold, cross_val_score
def read(path):
    image = Image.open(path)
    image.draft("RGB", (32, 32))
    return np.asarray(image.convert("RGB").resize((32, 32)), np.float32).ravel()
paths = sorted(Path(sys.argv[1]).glob("*/*"))
X = np.stack(list(ThreadPoolExecutor().map(read, paths)))
y = [path.parent.name for path in paths]
print(cross_val_score(model, X, y, cv=StratifiedKFold(shuffle=True, random_state=0)).mean())
"""
PEER_MNIST_SCRIPT = f"""{PEER_SETUP_SCRIPT}
import gzip
def read(path, start):
    return np.frombuffer(gzip.open(path).read(), np.uint8, offset=start)
X, Q = (read(path, 16).reshape(-1, 784).astype(np.float32) for path in sys.argv[1:])
y, truth = (read(path.replace("images-idx3", "labels-idx1"), 8) for path in sys.argv[1:])
print(model.fit(X, y).score(Q, truth))
"""
LAUNCHER_SCRIPT = """
import resource, subprocess, sys, time  # a process inherits its parent's peak memory, so the parent must be small
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PLOT_BASELINE_SCRIPT = """
import sys, numba
from matplotlib.figure import Figure
for _ in range(int(sys.argv[1])):
    figure = Figure((12, 5), layout="constrained")
    figure.subplots(1, 2)
    figure.savefig("floor.png", dpi=130)
"""


def run_process(*args):
    """Run Python with `args`. Return its wall time in seconds, its peak resident megabytes and its stdout."""
    lines = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *map(str, args)]
    ).splitlines()
    elapsed, kilobytes = map(float, lines[-1].split())
    return elapsed, kilobytes / 1e3, b"".join(lines[:-1])


def compare_with_peer(job, args, peer=None):
    """Time synth and `peer`, print one row and return both outputs. The first run compiles and is not counted."""
    command = ["-m", "synth", *args]
    run_process(*command)
    single_thread_run, (elapsed, memory, output) = run_process(*command, "--threads", 1), run_process(*command)
    peer_elapsed, peer_memory, peer_output = run_process("-c", *peer) if peer else ("", "", "")
    print_row(
        job,
        elapsed,
        memory,
        single_thread_run[0] / elapsed,
        peer_elapsed,
        peer_memory,
        (peer and peer_elapsed / elapsed) or "",
    )
    return output, peer_output


def print_comparison_header(peer):
    print_header("job", "seconds", "peak MB", "gain from threads", f"{peer}, seconds", "its peak MB", "times faster")


def write_table(row_count, *, has_labels=True):
    """Write a CSV file of four overlapping classes with six features of different scales, and return its path."""
    rng = np.random.default_rng(row_count + has_labels)
    labels = rng.integers(4, size=row_count)
    values = (rng.normal(size=(row_count, 6)) + 2 * np.eye(4, 6)[labels]) * [1, 10, 100, 1, 10, 100]
    frame = pd.DataFrame(values.round(4), columns=FEATURE_NAMES)
    if has_labels:
        frame["kind"] = np.array(["apple", "lemon", "orange", "pear"])[labels]
    path = Path(f"{row_count}-{has_labels}.csv")
    if not path.exists():
        frame.to_csv(path, index=False)
    return path


def benchmark_prediction(data_directory):
    print_comparison_header("pandas and scikit-learn")
    for row_count, query_count in ((1000, 100), (1_000_000, 100_000)):
        files = write_table(row_count), write_table(query_count, has_labels=False)
        args = ["classify", *files, "-o", "synth.csv"]
        compare_with_peer(
            f"{row_count:,} rows, {query_count:,} queries, k = 5", [*args, "-k", 5], [PEER_PREDICT_SCRIPT, *files]
        )
    compare_with_peer("the same, choosing k", args)


def benchmark_validation(data_directory):
    print_comparison_header("pandas and scikit-learn")
    path = write_table(100_000)
    compare_with_peer("cross-validating 100,000 rows, k = 5", ["classify", path, "-k", 5], [PEER_VALIDATE_SCRIPT, path])
    compare_with_peer("the same, choosing k in each fold", ["classify", path])


def benchmark_images(data_directory):
    for photo in (data_directory / "scenes" / "library").glob("*.jpg"):
        directory = Path("scenes", photo.name.partition("_")[0])
        directory.mkdir(parents=True, exist_ok=True)
        (directory / photo.name).symlink_to(photo)
    mnist = [data_directory / "digits" / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    print_comparison_header("Pillow and scikit-learn")
    outputs = {
        "photos": compare_with_peer(
            "cross-validating 2,432 photos, k = 5",
            ["classify", "scenes", "-k", 5, "--json"],
            [PEER_IMAGES_SCRIPT, "scenes"],
        ),
        "MNIST": compare_with_peer(
            "MNIST, k = 5", ["classify", *mnist, "-k", 5, "--json"], [PEER_MNIST_SCRIPT, *mnist]
        ),
    }
    print_header("accuracy", "synth", "scikit-learn on pixels")
    for name, (synth_output, peer_output) in outputs.items():
        print_row(name, f"{json.loads(synth_output)['accuracy']:.2%}", f"{float(peer_output):.2%}")


def benchmark_demos(data_directory):
    print_comparison_header("as many empty plots")
    for name, plot_count in {"fruit": 4, "digits": 5, "dimensions": 4, "texture": 3, "fill": 2, "scene": 3}.items():
        compare_with_peer(f"demo {name}", ["demo", name, "-o", f"plots-{name}"], [PLOT_BASELINE_SCRIPT, plot_count])


PARTS = {
    "table": benchmark_prediction,
    "validation": benchmark_validation,
    "pictures": benchmark_images,
    "demos": benchmark_demos,
}

if __name__ == "__main__":
    options = parse_arguments(__doc__, PARTS)
    data_directory = options.data.resolve()
    with tempfile.TemporaryDirectory() as temp_directory, contextlib.chdir(temp_directory):
        for part in options.parts:
            PARTS[part](data_directory)
