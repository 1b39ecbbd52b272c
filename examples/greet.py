"""Print a line when a known person appears. Start it before or after `streamface run`."""

import streamface

with streamface.subscribe(types=["identity"]) as events:
    for event in events:
        if event.name:
            print(f"{event.name} is at {event.source}", flush=True)
