"""Answers in text and XMP files beside their images."""
