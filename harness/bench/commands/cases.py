"""The benchmarked commands and requests, in order. Later cases use the output of earlier ones."""

# `COMMAND & TEXT` runs in the background, and is timed until it prints TEXT.
# A line that starts with an HTTP method is a request to a vehicle, an RSU, the console or the office.
SCALED_CASES = """
map build {source} -o city.map
map info city.map
map export city.map -o city.geojson
route city.map --from {origin_point} --to {destination_point} --json
replay drive.json --map city.map --route driven.geojson
simulate incidents --map city.map --policy roadword --vehicles {vehicles} --minutes 3 --seeds 1 -o report
simulate incidents --policy roadword --minutes {minutes} --seeds 1 --examples examples.csv -o labelled
train examples.csv -o mine.onnx
reproduce --learning-only --draws {draws} -o paper
fuzz --runs {scale}
history import {readings} --into site
history info site
history repair site
history export site -o site.csv
history import {readings} --into site --dry-run
history delete site --until 2100-01-01 --dry-run
forecast site
forecast site --variable {variable}
advise site --at last
alarms site
report site -o site.html
fill site
fill site --variable {variable} -o filled.csv
backtest site --from {recent_time} -o past.csv
calendar site
check node
run node
status node
reload node
export csv --map city.map --times node --all -o times.csv
export geojson --map city.map --times node --all -o times.geojson
export osrm --map city.map --times times.csv -o speeds.csv
export valhalla --map city.map --times node --all -o {valhalla}/traffic.tar
export valhalla --map city.map --times node --all --typical -o {valhalla}/typical
PUT {node}/api/destination {destination}
GET {node}/api/destination
GET {node}/api/route
PUT {node}/api/stops {stops_body}
GET {node}/api/stops
GET {node}/api/search?q=street
GET {node}/api/labels
GET {node}/api/estimates
GET {node}/api/reports
GET {node}/api/position
GET {node}/api/roads
GET {node}/api/status
GET {node}/metrics
DELETE {node}/api/destination
match serve site backend --name north & serving
match serve site backend --name south & serving
match sites backend --deadline 60
match ask backend --deadline 60
match impact north backend --deadline 60
console site --port {port} --config backend & The console
GET {console}/api/console
GET {console}/api/advice?at=last
POST {console}/api/chart {chart_body}
POST {console}/api/events {event_body}
GET {console}/api/events?search=crash
POST {console}/api/events/delete {event_id_body}
POST {console}/api/events/restore {event_id_body}
POST {console}/api/sites
POST {console}/api/match
POST {console}/api/impact {impact_body}
tune site --level site --variable {tuned_variables} --evaluations 16
run rsu
GET {rsu}/api/ties
fleet enroll office van -o van.enrollment
init node --enrollment van.enrollment
reload node --json
fleet revoke office van-0
fleet rotate office
fleet manifest office -o fleet.manifest
fleet apply fleet.manifest node
fleet update office --map city.map
fleet publish office
fleet list office
fleet serve office --listen {office} & ready
GET {office}/api/devices
GET {office}/api/travel-times
GET {office}/metrics
""".strip().splitlines()
# These cases do not depend on the input size.
FIXED_CASES = """
--help
init new --interface lo
fleet create new-office
key add new
key switch new
key retire new
match key new
match forget south backend
mqtt watch node --count 1
mqtt go van node --nowhere --timeout 0
units units
""".strip().splitlines()
COMMANDS_WITHOUT_JIT = ("replay", "train", "reproduce", "fuzz", "fleet", "init", "export", "GET {office}")
