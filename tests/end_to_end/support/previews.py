"""Reads the pictures of `preview` and `reconstruction_preview` events."""

import base64
import io

import numpy as np
from PIL import Image


def picture(preview, which):
    image = Image.open(io.BytesIO(base64.b64decode(preview[which]["png"], validate=True)))
    assert (image.format, image.mode) == ("PNG", "L")
    return np.asarray(image, float)


def cut(frame, preview):
    row, column, rows, columns = preview["cutout"]
    return frame[row : row + rows, column : column + columns].astype(float)


def without_mosaic(pixels):
    """The mean of every 2 x 2 square, with the last row and column repeated."""
    sums = pixels[:-1, :-1] + pixels[1:, :-1] + pixels[:-1, 1:] + pixels[1:, 1:]
    return np.pad(sums / 4, (0, 1), "edge")
