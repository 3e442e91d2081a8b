"""The formats that Pillow decodes: strips, tones, colour and resampling."""
