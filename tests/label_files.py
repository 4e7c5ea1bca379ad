"""Label files in the structure that each labelling tool writes, from {image path: objects}."""

import csv
import io
import json
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

from builders import SIZE, build_coco_document

WIDTH, HEIGHT = SIZE


def format_labelme(shapes, image_path="a.jpg", **fields):
    document = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": image_path}
    return json.dumps(document | {"imageWidth": WIDTH, "imageHeight": HEIGHT} | fields)


def create_labelme_shape(name, points, shape_type="rectangle", **fields):
    return {"label": name, "points": points, "shape_type": shape_type, "group_id": None} | fields


def format_labelme_boxes(objects, image_path="a.jpg"):
    shapes = [create_labelme_shape(name, [box[:2], box[2:]]) for name, *box in objects]
    return format_labelme(shapes, image_path)


def format_cvat_image(name, content, attributes=""):
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    return f'<image id="0" name={quoteattr(name)} {attributes} {size}>{content}</image>'


def format_cvat_boxes(objects):
    return "".join(
        f'<box label="{name}" xtl="{left}" ytl="{top}" xbr="{right}" ybr="{bottom}"/>'
        for name, left, top, right, bottom in objects
    )


def format_cvat_document(content, meta=""):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{content}</annotations>"


def format_cvat(by_image):
    images = (format_cvat_image(name, format_cvat_boxes(o)) for name, o in by_image.items())
    return format_cvat_document("".join(images))


def create_label_studio_result(value, id=None):
    return {"id": id, "original_width": WIDTH, "original_height": HEIGHT, "value": value}


def create_label_studio_rectangle(name, left, top, right, bottom, **fields):
    x, y = 100 * left / WIDTH, 100 * top / HEIGHT
    size = {"width": 100 * right / WIDTH - x, "height": 100 * bottom / HEIGHT - y}
    return {"x": x, "y": y, **size, "rotation": 0, "rectanglelabels": [name]} | fields


def create_label_studio_annotation(objects, **fields):
    results = [create_label_studio_result(create_label_studio_rectangle(*o)) for o in objects]
    return {"result": results} | fields


def format_label_studio(by_image, url="/data/local-files/?d=shared/{}"):
    return json.dumps(
        [
            {
                "data": {"image": url.format(quote(name))},
                "annotations": [create_label_studio_annotation(objects)],
            }
            for name, objects in by_image.items()
        ]
    )


def format_create_ml(by_image, keys=("image", "annotations")):
    def convert(name, left, top, right, bottom):
        center = {"x": (left + right) / 2, "y": (top + bottom) / 2}
        return {
            "label": name,
            "coordinates": center | {"width": right - left, "height": bottom - top},
        }

    return json.dumps(
        [
            {keys[0]: name, keys[1]: [convert(*o) for o in objects]}
            for name, objects in by_image.items()
        ]
    )


def format_csv(by_image):
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"])
    writer.writerows([name, *SIZE, *o] for name, objects in by_image.items() for o in objects)
    return buffer.getvalue()


def format_coco(by_image):
    return json.dumps(build_coco_document(by_image))


DOCUMENT_FORMATS = {
    "COCO JSON": (".json", format_coco),
    "CVAT XML": (".xml", format_cvat),
    "Create ML JSON": (".json", format_create_ml),
    "Label Studio JSON": (".json", format_label_studio),
    "TensorFlow CSV": (".csv", format_csv),
}
