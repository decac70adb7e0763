"""Input and output at URLs, with loopback servers."""

import functools
import gzip
import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import s3fs
from numpy.testing import assert_array_equal
from sklearn.base import clone

from dfcm import FuzzyCMeans, InputError, load, read_array
from dfcm.credentials import redact_credentials
from tests.datasets.images.test_files import TILES, write_nifti, write_png, write_tiff
from tests.helpers import IRIS, generate_blobs, generate_image, read_directory, read_iris, to_frame
from tests.servers import HttpServer, S3Server

pytestmark = pytest.mark.slow
SECRET, AUTH_HEADER = "very-secret", {"Authorization": "key"}


@pytest.fixture(scope="module")
def server():
    with S3Server().run() as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    variables = {"ENDPOINT_URL": server.url, "ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": SECRET}
    for name, value in (variables | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    system = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
    system.makedirs("bucket", exist_ok=True)
    return system


@pytest.fixture
def web():
    with HttpServer().run() as web:
        web.content = IRIS.read_bytes()
        yield web


def serialize(table, write=pq.write_table, **options):
    write(pa.Table.from_pandas(table), sink := io.BytesIO(), **options)
    return sink.getvalue()


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_fit_predict_and_report_on_s3(dfcm, s3, tmp_path, small_chunks, format):
    table = to_frame(generate_blobs(900, 2, 3)[0]).assign(tag=[f"t{k}" for k in range(900)])
    for k in range(3):
        part = table[300 * k : 300 * (k + 1)]
        getattr(part, f"to_{format}")(tmp_path / f"{k}.{format}", index=False)
    s3.put(f"{tmp_path}/", f"bucket/{format}/in", recursive=True)
    source, out = f"s3://bucket/{format}/in", f"s3://bucket/{format}/out[1]"

    assert dfcm.fit(source, "-c", 3, "-o", out)["sizes"] == dfcm.fit(tmp_path, "-c", 3)["sizes"]
    assert "--overwrite" in dfcm.error("fit", source, "-c", 3, "-o", out)
    dfcm("fit", f"{source}/?.{format}", "-c", 2, "-o", out, "--overwrite")
    dfcm("predict", out, source, "-o", f"{out}-new")
    dfcm("report", out)

    names = {path.split("/")[3] for path in s3.find(out)}
    name = "memberships.csv" if format == "csv" else "memberships"
    assert names == {"model.json", "centers.csv", "digest.json", "report.html", name}
    parts = [io.BytesIO(s3.cat_file(path)) for path in s3.find(f"{out}/{name}")]
    saved = pd.concat(map(getattr(pd, f"read_{format}"), parts))
    assert saved.tag.tolist() == table.tag.tolist() and set(saved.cluster) == {0, 1}
    assert not any(SECRET.encode() in s3.cat_file(path) for path in s3.find(f"bucket/{format}"))


def build_zip(parts):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        for k, part in enumerate(parts):
            archive.writestr(f"{k}.csv", serialize(part, pa.csv.write_csv))
    return sink.getvalue()


def split_rows(table, n_parts=12):
    return [part.reset_index(drop=True) for _, part in table.groupby(table.index % n_parts)]


LAYOUTS = {
    "one.parquet": lambda table: [serialize(table)],
    "groups.parquet": lambda table: [serialize(table, row_group_size=2000)],
    "parts.parquet": lambda table: list(map(serialize, split_rows(table))),
    "one.csv": lambda table: [serialize(table, pa.csv.write_csv)],
    "parts.csv": lambda table: [serialize(part, pa.csv.write_csv) for part in split_rows(table)],
    "one.csv.gz": lambda table: [gzip.compress(serialize(table, pa.csv.write_csv), 1)],
    "parts.zip": lambda table: [build_zip(split_rows(table))],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_byte_is_downloaded_about_once(dfcm, server, s3, name):
    table = to_frame(generate_blobs(100_000, 6, 3)[0])
    parts = LAYOUTS[name](table)
    for k, content in enumerate(parts):
        s3.pipe_file(f"bucket/{name}/{k}-{name}", content)
    server.downloads.clear()

    assert dfcm.fit(f"s3://bucket/{name}", "-c", 3)["n_rows"] == len(table)

    assert server.sent <= 1.1 * sum(map(len, parts))
    assert len(server.downloads) <= 60, "small column chunks must share requests"


def test_workers_download_only_the_columns_in_use(dfcm, server, s3, cluster):
    table = to_frame(generate_blobs(300_000, 8, 3)[0])
    s3.pipe_file("bucket/columns.parquet", content := serialize(table, row_group_size=50_000))
    options = ["--scheduler", cluster.file, "--storage-options", json.dumps(server.options)]
    server.downloads.clear()

    dfcm.fit("s3://bucket/columns.parquet", "-c", 3, "--columns", "x1,x5", *options)

    assert 0.9 <= server.sent / (len(content) / 4) <= 1.1


def test_listing_includes_new_objects(s3):
    s3.put(str(IRIS), "bucket/growing/1.csv")
    assert read_array("s3://bucket/growing").shape == (150, 4)

    s3.put(str(IRIS), "bucket/growing/2.csv")

    assert read_array("s3://bucket/growing").shape == (300, 4)


def test_missing_bucket_is_not_created(dfcm, s3):
    error = dfcm.error("fit", IRIS, "-c", 3, "-o", "s3://bukcet/out")

    assert "no such file, directory or bucket" in error
    assert not s3.exists("bukcet")


def test_delta_table_partition_on_s3_is_rejected(dfcm, s3):
    s3.pipe_file("bucket/delta/_delta_log/0.json", b"{}")
    s3.pipe_file("bucket/delta/year=1/0.parquet", serialize(to_frame(read_iris())))

    assert "Delta" in dfcm.error("fit", "s3://bucket/delta/year=1", "-c", 3)


def test_storage_options_are_used_and_redacted(dfcm, server, s3, web, monkeypatch, tmp_path):
    s3.put(str(IRIS), "bucket/options.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{web.url}/missing")
    url = "s3://bucket/options.csv"
    flags = [f"--storage-options={key}={value}" for key, value in server.options.items()]

    model = clone(FuzzyCMeans(3, storage_options=server.options)).fit(url)
    model.save("s3://bucket/options.json")
    printed = dfcm("fit", url, "-c", 3, "-o", "s3://bucket/options", *flags)

    assert load("s3://bucket/options.json", server.options).n_clusters_ == 3
    assert_array_equal(read_array(url, storage_options=server.options), read_iris())
    assert "Finished" in dfcm("status", "s3://bucket/options", *flags).out
    saved = [s3.cat_file(f"bucket/options{suffix}").decode() for suffix in (".json", "/model.json")]
    assert SECRET not in "".join([*saved, *printed, repr(model), model._repr_html_()])
    assert not web.requests


@pytest.mark.parametrize("options", [AUTH_HEADER, {"headers": AUTH_HEADER}])
def test_http_headers_in_pandas_and_dask_style(web, options):
    assert_array_equal(read_array(f"{web.url}/t.csv", storage_options=options), read_iris())
    assert {request["Authorization"] for request in web.requests} == {"key"}


def test_presigned_url_is_saved_without_query(dfcm, s3, tmp_path):
    s3.put(str(IRIS), "bucket/iris.csv", ACL="public-read")
    assert "Signature=" in (url := s3.url("bucket/iris.csv"))

    assert dfcm.fit(url, "-c", 3, "-o", tmp_path)["input"] == url.partition("?")[0]


@pytest.mark.parametrize(
    "template",
    [
        "http://a@b.example:{secret}@{host}/{name}.csv",
        "http://{secret}@{host}/{name}.csv",
        "http://{host}/{name} of mine.csv?key={secret}",
        "http://{host}/{name}.csv?{secret}",
        "http://{host}/{name}'s.csv?a='&key={secret}",
        "http://me:it's {secret}@{host}/{name}.csv?mail=a@b&key={secret}",
        "http://{host}/{name}.csv#{secret}",
    ],
)
def test_url_credentials_are_not_printed_or_saved(dfcm, web, tmp_path, template):
    urls = (template.format(secret=SECRET, host=web.url[7:], name=n) for n in ("iris", "missing"))
    valid_url, missing_url = urls

    printed = [
        *dfcm("fit", valid_url, "-c", 3, "-o", tmp_path / "fit"),
        *dfcm("predict", tmp_path / "fit", valid_url, "-o", tmp_path / "new", "--json"),
        *dfcm("inspect", valid_url),
        *dfcm("report", tmp_path / "fit"),
        dfcm.error("fit", valid_url, "-c", 3, "--columns", "kind"),
        dfcm.error("fit", IRIS, "-c", 3, "--init", valid_url),
        dfcm.error("fit", IRIS, "-c", 3, "--init", missing_url),
        dfcm.error("fit", IRIS, "-c", 3, "-o", missing_url),
        dfcm.error("fit", IRIS, "--config", missing_url),
        dfcm.error("predict", missing_url, IRIS, "-o", tmp_path / "other"),
        dfcm.error("status", tmp_path, missing_url),
        missing := dfcm.error("fit", missing_url, "-c", 3),
    ]

    assert "404" in missing and SECRET not in "".join(printed)
    assert not any(SECRET.encode() in content for content in read_directory(tmp_path).values())


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://key:se/cr+et@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://bucket/mail@home/a.csv", "s3://bucket/mail@home/a.csv"),
        ("https://host:8080/a.csv?to=c@d", "https://host:8080/a.csv"),
        ("https://me:123/456@host/a.csv", "https://…host/a.csv"),
        ("https:/host/a.csv?sig", "https://host/a.csv"),
        ("https://me:p@ss/w@rd@host/a.csv", "https://host/a.csv"),
        ("https://me:pass?word@host/a.csv", "https://…"),
        ("zip://a.csv::https://me:pw@host/a.zip?sig", "zip://a.csv::https://host/a.zip"),
        ("data/what?.csv", "data/what?.csv"),
    ],
)
def test_redact_credentials(url, expected):
    assert redact_credentials(url) == expected


@pytest.mark.parametrize("has_content_length", [True, False])
@pytest.mark.parametrize("name", ["one.parquet", "one.csv", "parts.zip"])
def test_server_without_range_support(web, name, has_content_length):
    table = to_frame(generate_blobs(60_000, 6, 3)[0])
    (web.content,) = LAYOUTS[name](table)
    web.supports_ranges, web.has_content_length = False, has_content_length

    actual = read_array(f"{web.url}/{name}").compute()

    assert_array_equal(np.sort(actual, axis=0), np.sort(table, axis=0))
    assert web.sent <= 4 * len(web.content)


def test_volatile_last_modified_is_not_a_modification(web):
    respond = web.respond
    web.respond = lambda *args: (setattr(web, "modified", web.modified + 1), respond(*args))

    assert_array_equal(read_array(f"{web.url}/t.csv"), read_iris())


def test_http_503_is_retried(web, monkeypatch):
    monkeypatch.setattr("dfcm.io.location._RETRY_DELAYS", (0, 0))
    read_array(f"{web.url}/t.csv").compute()

    for request in range(1, len(web.requests) + 1):
        web.requests, web.failing_requests = [], {request, request + 1}
        assert_array_equal(read_array(f"{web.url}/t.csv"), read_iris())

    web.requests, web.failing_requests = [], range(99)
    with pytest.raises(InputError, match="503 Service Unavailable"):
        read_array(f"{web.url}/t.csv")


@pytest.mark.parametrize("storage", ["web", "bucket", "disk"])
def test_same_size_replacement_is_detected(dfcm, web, s3, write, monkeypatch, storage):
    table = to_frame(generate_blobs(30_000, 3, 3)[0]).assign(tag="t")
    first, second = (part.to_csv(index=False).encode() for part in (table, table[::-1]))
    path = write(first)

    def replace_file(content):
        web.content, web.modified = content, web.modified + 1
        s3.pipe_file("bucket/replaced.csv", content)
        times = path.stat()
        path.write_bytes(content)
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))

    replace_file(first)
    monkeypatch.setattr("dfcm.cli.progress.Progress.on_pass", lambda *_: replace_file(second))
    url = {"web": f"{web.url}/t.csv", "bucket": "s3://bucket/replaced.csv", "disk": path}[storage]

    assert "has changed" in dfcm.error("fit", url, "-c", 3, "-o", path.parent / "out")
    assert not (path.parent / "out/model.json").exists()


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.nii", "a.nii.gz"])
def test_image_on_s3_matches_local_fit(dfcm, s3, tmp_path, name):
    image, path = generate_image((40, 40))[0], tmp_path / name
    writers = {"a.tif": functools.partial(write_tiff, **TILES), "a.png": write_png}
    writers.get(name, write_nifti)(path, image)
    s3.put_file(str(path), f"bucket/images/{name}")

    local = dfcm.fit(path, "-c", 3, "-o", out := tmp_path / "out")
    remote = dfcm.fit(f"s3://bucket/images/{name}", "-c", 3, "-o", f"s3://bucket/of-{name}")

    assert remote["centers"] == local["centers"]
    for result in out.glob("clusters.*"):
        assert s3.cat_file(f"bucket/of-{name}/{result.name}") == result.read_bytes()
