"""Every shortcut, behind one guard. Start reading at shortcut.py, then guard.py."""
