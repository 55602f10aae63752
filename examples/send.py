"""Sends a FITS cube as one burst: send.py tcp://127.0.0.1:5550 burst.fits"""

import sys

import luckyd
from astropy.io import fits

cube, header = fits.getdata(sys.argv[2], header=True)
with luckyd.Sender(sys.argv[1]) as sender:
    print(sender.send(cube, cards=header).wait()["counts"])
