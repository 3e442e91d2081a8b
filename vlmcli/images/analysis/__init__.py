"""What the pixels show without a model: ink, margins and which way is up."""
