"""`python skewed.py FILE ARGUMENTS` is `aliquot`, with its wall clock moved by what FILE holds."""

import mmap
import struct
import sys
import time

from aliquot.cli.start import main

if __name__ == "__main__":
    with open(sys.argv.pop(1), "rb") as file:
        offset = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    time.time = lambda real=time.time: real() + struct.unpack("d", offset)[0]
    main()
