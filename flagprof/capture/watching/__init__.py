"""What a watched rank does all the time: it times its steps' parts, takes triggers, and notices that it has stalled."""
