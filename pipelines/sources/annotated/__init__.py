"""Downloads whose annotations lie in files of their own: COCO, VOC, YOLO, masks and tables."""
