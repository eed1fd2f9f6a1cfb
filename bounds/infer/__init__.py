"""The steps of bound inference: required regions, their boxes, loop ranges and buffers."""
