"""Files that version 0.1.0 wrote, in saved/1/, must keep opening. Never rewrite them."""

import hashlib
import json

import pytest

from tests.helpers import IRIS, ROOT, generate_blobs, to_frame

pytestmark = pytest.mark.slow

SAVED = sorted((ROOT / "tests/persistence/saved").glob("*/*.json"))
CHECKPOINTS = [path for path in SAVED if path.name.startswith("checkpoint")]


def get_test_id(path):
    return f"{path.parent.name}/{path.stem}"


def write_checkpoint_input(path):
    to_frame(generate_blobs(200_000, 2, 3, spread=2)[0]).to_parquet(path)


@pytest.mark.parametrize(
    "path", [path for path in SAVED if path not in CHECKPOINTS], ids=get_test_id
)
def test_model_predicts_as_released(dfcm, path, tmp_path):
    fitted = json.loads(path.read_text())["summary"]

    predicted = dfcm.json("predict", path, IRIS, "-o", tmp_path)

    assert predicted["sizes"] == fitted["sizes"]
    assert predicted["objective"] == pytest.approx(fitted["objective"], rel=1e-9)


# The options of each interrupted fit, and the objective at which version 0.1.0 ended it.
FITS = {
    "checkpoint": ("-c 3", 96264.854),
    "checkpoint-second-pass": ("-c 3", 96264.854),
    "checkpoint-range": ("-c 2..4", 96264.854),
    "checkpoint-classic-range": ("-c 2..4 --solver classic --n-init 2", 96264.854),
    "checkpoint-memberships": ("-c 3 --stop memberships-max --n-init 1", 96264.854),
    "checkpoint-possibilistic": ("-c 3 --variant possibilistic", 83930.662),
    "checkpoint-gustafson-kessel": ("-c 3 --variant gustafson-kessel", 95244.427),
    "checkpoint-noise": ("-c 3 --variant noise", 88704.877),
}


def compute_format_1_fingerprint(path):
    def hash_text(text):
        return hashlib.sha256(text.encode()).hexdigest()

    keys = [(str(path), None, path.stat().st_size, str(path.stat().st_mtime))]
    return hash_text(repr([hash_text(ascii(keys))]))


@pytest.mark.parametrize("path", CHECKPOINTS, ids=get_test_id)
def test_checkpoint_resumes(dfcm, path, tmp_path, write):
    write_checkpoint_input(data := tmp_path / "t.parquet")
    # The fingerprint covers the input's path and modification time, so it is recomputed.
    saved = json.loads(path.read_text()) | {"fingerprint": compute_format_1_fingerprint(data)}
    out = write(json.dumps(saved), "out/checkpoint.json").parent
    options, objective = FITS[path.stem]

    printed = dfcm(
        "fit", data, *options.split(), "-o", out, "--resume", "--json", "--format", "none"
    )

    assert f"Resuming after pass {saved['state']['n_iter']}" in printed.err
    assert json.loads(printed.out)["objective"] == pytest.approx(objective, rel=1e-5)
