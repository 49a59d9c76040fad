"""python detect.py MODEL PHOTO"""

import sys

import besra

if len(sys.argv) != 3:
    sys.exit(__doc__)
for d in besra.Detector(sys.argv[1]).detect(sys.argv[2], score=0.3):
    print(d.label, f"{d.score:.4f}", *(f"{side:.2f}" for side in d.box))
