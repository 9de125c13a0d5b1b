"""AI2-THOR: mapping and capturing a room, and stepping the live simulator."""
