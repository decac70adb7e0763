"""Benchmark dfcm against other libraries, and print the tables of docs/performance.md."""

import argparse
import re
import warnings
from pathlib import Path

import dask
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks import (
    distributed_fits,
    file_io,
    images,
    in_memory,
    kmeans,
    out_of_core,
    prediction,
    quality,
    scaling,
)
from benchmarks.harness import N_THREADS, Options

PERFORMANCE_PAGE = Path(__file__).parent.parent / "docs/performance.md"
# Each key is also the marker `<!-- key -->` above the section's table in that page.
SECTIONS = {
    "counts": quality.measure_count_accuracy,
    "count_cost": quality.measure_count_cost,
    "agreement": quality.measure_agreement,
    "kmeans_float32": kmeans.compare_float32,
    "kmeans_float64": kmeans.compare_float64,
    "kmeans_untuned": kmeans.compare_additional_datasets,
    "kmeans_iteration": kmeans.compare_iteration,
    "sparse": kmeans.compare_sparse,
    "image_noise": images.measure_noise_accuracy,
    "images": images.measure_segmentation,
    "geotiff": images.measure_geotiff,
    "image_growth": images.measure_scaling,
    "iteration": in_memory.measure_iteration,
    "options": in_memory.measure_option_cost,
    "fits": in_memory.measure_fits,
    "passes": in_memory.count_passes,
    "many": in_memory.measure_many_clusters,
    "fronts": in_memory.measure_other_calls,
    "drift": prediction.measure_drift_accuracy,
    "drift_cost": prediction.measure_drift_cost,
    "startup": file_io.measure_startup,
    "files": file_io.measure_file_io,
    "downloads": file_io.measure_downloads,
    "growth": scaling.measure_scaling,
    "large": out_of_core.measure_large_inputs,
    "kept": out_of_core.measure_passthrough,
    "categories": out_of_core.measure_categories,
    "billion": out_of_core.measure_billion_rows,
    "cluster": distributed_fits.measure_cluster,
    "scheduler": distributed_fits.measure_scheduler,
}


def run_section(name: str, options: Options) -> str:
    """Print a section's table as its rows are measured, and return it as Markdown."""
    print(f"\n{SECTIONS[name].__doc__}\n")
    lines = []
    for cells in SECTIONS[name](options):
        line = f"| {' | '.join(cells)} |" + ("" if lines else "\n" + "|---" * len(cells) + "|")
        print(line, flush=True)
        lines.append(line)
    return "\n".join(lines)


def replace_table(name: str, table: str) -> None:
    page = PERFORMANCE_PAGE.read_text()
    before, after = re.split(rf"(?<=<!-- {name} -->\n)(?:\|.*\n)*", page)
    PERFORMANCE_PAGE.write_text(f"{before}{table}\n{after}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"by default all: {', '.join(SECTIONS)}")
    parser.add_argument("--pixels", type=Path, help="a Parquet file of a photo's pixels")
    parser.add_argument("--labelled", type=Path, help="a directory of CSV files, class column last")
    parser.add_argument("--brain", type=Path, help="a directory with a scan and its tissue labels")
    parser.add_argument("--scratch", type=Path, help="a directory with 35 GB free")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section: {', '.join(unknown)}")

    options = Options(args.pixels, args.scratch, args.labelled, args.brain)
    warnings.simplefilter("ignore")
    pa.set_cpu_count(N_THREADS)
    with dask.config.set(num_workers=N_THREADS), threadpool_limits(N_THREADS):
        for name in args.sections or SECTIONS:
            table = run_section(name, options)
            if args.write:
                replace_table(name, table)


if __name__ == "__main__":
    main()
