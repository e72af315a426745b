"""Decodes batches of baseline JPEGs to libjpeg-turbo's exact pixels, at over twice its speed.

One JPEG's Huffman codes form a chain, in which each lookup waits for the last. So each thread has
four JPEGs under way, in lanes, and takes a symbol from each in turn: the waits overlap.

In the order in which to read them:

- `markers` and `headers` find the segments, and decide which files we take.
- `workspace` is a thread's memory, with the bound of each buffer.
- `huffman` turns the scans into coefficients, `idct` those into samples, and `colour` those into
  pixels.
- `decoder` drives them, a run of MCUs at a time.
- `encoder` and `fdct` go the other way, for the writer.

Whatever is unusual or in doubt is declined, and the caller then asks libjpeg-turbo. The names, and
the references such as F.2.2, are those of the standard, ITU-T T.81.
"""
