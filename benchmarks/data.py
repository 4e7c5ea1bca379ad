"""Reading and scoring at scale, and refusing what is past the limits."""

import json
import sys
import tarfile
from pathlib import Path

from PIL import Image

from benchmarks import inputs
from benchmarks.bench import Bench, print_result, run_cli, run_process

INDEX = "import sys, keras_yolo; print(len(keras_yolo.open_dataset(sys.argv[1]).split('all')))"


def run(bench: Bench) -> None:
    for count in (10_000, 100_000):
        result = run_process(
            sys.executable, "-c", INDEX, inputs.write_repeated_voc(bench.data / "voc2007", count)
        )
        print_result(
            f"indexing {count} images",
            f"{int(result.output) / result.seconds:.0f} images/s, {result}",
        )
    _measure_scoring(bench.data / "voc2007-test-results")
    _measure_limits(min((bench.data / "voc2007/JPEGImages").iterdir()))


def _measure_scoring(published: Path) -> None:
    for name in ("VOC2007", "tiny-yolo", "ssd300"):
        with tarfile.open(published / f"{name}.tar.xz") as archive:
            archive.extractall(name, filter="data")
    for name in ("tiny-yolo", "ssd300"):
        print_result(f"scoring {name}", run_cli("evaluate", "--results", name, "--data", "VOC2007"))
    if not Path("tenfold").exists():
        Path("tenfold/labels").mkdir(parents=True)
        for path in Path("VOC2007").rglob("*.xml"):
            for copy in range(10):
                Path(f"tenfold/labels/{copy}-{path.name}").hardlink_to(path)
        for path in Path("tiny-yolo").rglob("comp4*"):
            lines = path.read_text().splitlines(keepends=True)
            Path("tenfold", path.name).write_text(
                "".join(f"{n}-{x}" for n in range(10) for x in lines)
            )
    print_result(
        "ten times tiny-yolo",
        run_cli("evaluate", "--results", "tenfold", "--data", "tenfold/labels"),
    )


def _measure_limits(image_path: Path) -> None:
    for directory in ("coco", "bombs"):
        Path(directory).mkdir(exist_ok=True)
    if not Path("coco/labels.json").exists():
        Image.open(image_path).resize((8700, 5800)).save("coco/large.jpg")
        box = {"category_id": 1, "bbox": [1, 2, 30, 40], "segmentation": [[123.45] * 56]}
        document = {
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(110_000)],
            "categories": [{"id": 1, "name": "a"}],
            "annotations": [box | {"image_id": n // 8} for n in range(880_000)],
        }
        Path("coco/labels.json").write_text(json.dumps(document))
    labels_only = INDEX.replace("[1])", "[1], need_images=False)")
    megabytes = Path("coco/labels.json").stat().st_size / 1e6
    print_result(
        f"a COCO file of {megabytes:.0f} MB", run_process(sys.executable, "-c", labels_only, "coco")
    )
    load = "from keras_yolo import images; images.load_resized('coco/large.jpg', 448)"
    print_result("a 50-megapixel image", run_process(sys.executable, "-c", load))

    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    Path("bombs/a.xml").write_text(
        f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><annotation>&e12;</annotation>'
    )
    Path("bombs/b.xml").write_text("<annotation></annotation>")
    Image.new("1", (30_000, 30_000)).save("bombs/b.png")
    aliases = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    Path("bomb.yaml").write_text(f"a0: &a0 [x]\n{aliases}names: *a60")
    for data in ("bombs", "bomb.yaml"):
        capped = ("prlimit", "--as=2000000000", "--cpu=10", sys.executable, "-m", "keras_yolo")
        print_result(
            f"refusing {data} within 2 GB and 10 s", run_process(*capped, "check", data, status=2)
        )
