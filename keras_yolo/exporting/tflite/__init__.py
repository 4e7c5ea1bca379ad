"""The TFLite exporter, and its edits of the converted flatbuffer."""
