"""What every model needs, be it a codec or a step's: its weights at a locked revision, and a device."""
