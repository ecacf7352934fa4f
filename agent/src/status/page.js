"use strict";

// Keys and messages come from sensors, so they only ever enter the page as text.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function fill(id, ...children) {
  document.getElementById(id).replaceChildren(...children);
}

function table(id, headers, rows) {
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  fill(id, rows.length ? element("table", "", row("th", headers), ...rows.map((cells) => row("td", cells))) : element("p", "faint", "None."));
}

function length(seconds) {
  const [unit, size] = [["d", 86400], ["h", 3600], ["m", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return Math.floor(seconds / size) + unit;
}

function tile(name, state, className, detail) {
  return element("div", "", element("p", "faint", name), element("p", className, state), element("p", "faint", detail));
}

function linkTile(name, link) {
  const state = `${link.connected ? "connected" : "not connected"} for ${length(link.for_seconds)}`;
  return tile(name, state, link.connected && !link.fault ? "good" : "bad", link.fault ?? link.url);
}

const fullness = (pool) => `${pool.used} of ${pool.capacity}, peak ${pool.peak}`;

function show(status) {
  document.title = `${status.alarms_raised ? `(${status.alarms_raised}) ` : ""}${status.gateway}`;
  fill("gateway", status.gateway);
  fill("summary", `edgecep ${status.version}, up for ${length(status.uptime_seconds)}, ${status.traffic.readings} readings`);
  fill("tiles",
    tile("Alarms", `${status.alarms_raised} raised`, status.alarms_raised ? "bad" : "good", `sensors: ${fullness(status.keys)}`),
    linkTile("Source", status.source),
    linkTile("Upstream", status.upstream),
    tile("Outbox", `${status.outbox.waiting} waiting`, status.outbox.waiting ? "notice" : "good", `${status.outbox.delivered} delivered`));
  const warnings = [
    ...(status.disk_fault ? [`The disk cannot be written: ${status.disk_fault}`] : []),
    ...status.unseen_fields,
    ...Object.entries(status.troubles).map(([code, count]) => `${code}: ${count}`),
    ...status.shelves.map((shelf) => `${shelf.rule} is shelved for ${shelf.key}, ${length(shelf.seconds_left)} left. ${shelf.reason}`),
  ];
  fill("warnings", ...warnings.map((warning) => element("p", "notice", warning)));
  table("alarms", ["Severity", "Rule", "Sensor"], status.alarms.map((alarm) =>
    [element("span", alarm.shelved ? "faint" : "bad", alarm.severity + (alarm.shelved ? ", shelved" : "")), alarm.rule, alarm.key]));
  table("recent", ["Time", "Kind", "Alert"], status.recent.map((alert) => [
    new Date(alert.time).toLocaleString(),
    element("span", alert.kind, alert.kind),
    element("div", "", element("p", "", `${alert.rule}: ${alert.key}`), element("p", "faint", alert.message)),
  ]));
  const sensors = status.sensors.sort((a, b) => a.key.localeCompare(b.key, undefined, { numeric: true }));
  table("sensors", ["Sensor", "Last values", "Heard"], sensors.map((sensor) =>
    [sensor.key, Object.entries(sensor.values).map((pair) => pair.join(" ")).join(", "), `${length(sensor.quiet_seconds)} ago`]));
  if (sensors.length < status.keys.used) {
    document.getElementById("sensors").append(element("p", "faint", `The first ${sensors.length} of ${status.keys.used}.`));
  }
  table("rules", ["Rule", "Seen", "Fired", "Late", "Dropped", "Room"], status.rules.map(({ name, counts, pools }) =>
    [name, counts.seen, counts.fired, counts.late, counts.dropped, Object.entries(pools).map(([pool, used]) => `${pool} ${fullness(used)}`).join("; ")]));
}

async function refresh() {
  try {
    show(await (await fetch("status.json", { signal: AbortSignal.timeout(5000) })).json());
  } catch {
    fill("summary", element("span", "bad", "The agent does not answer. What is shown is old."));
  }
  setTimeout(refresh, 2000);
}

refresh();
