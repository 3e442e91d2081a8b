"""From arguments, folders, lists and manifests to the files of a batch."""
