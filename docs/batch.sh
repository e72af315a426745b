#!/bin/sh
# Draws the README's picture: the first six examples of a training batch.
# Give it the folder BCCD of https://github.com/Shenggan/BCCD_Dataset.
set -eu
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

tfrk shard voc "${1:?Give the folder BCCD.}" "$work/cells"
tfrk inspect "$work/cells" --grid "$work/grid.png" --image-size 300 \
    --augment random_resized_crop,flip,color_jitter
python - "$work/grid.png" "$(dirname "$0")/batch.jpg" <<'END'
import sys
from PIL import Image

grid = Image.open(sys.argv[1])
grid.crop((0, 0, grid.width, 308)).save(sys.argv[2], quality=80, subsampling=0, optimize=True)
END
