// A season's date switch, and what its flights still need.

const { $, counted, onClicks, showList, showOptions, showText } = await import(`./dom.js${location.search}`);
const { leafFlights, switchFlight } = await import(`./places.js${location.search}`);
const { store } = await import(`./store.js${location.search}`);

export function drawSeason() {
  const { season } = store.server;
  $("flights").hidden = $("season").hidden = !season;
  if (!season) return;
  const { flights, leastUnderstood, notes } = season;
  const wanted = store.wantedFlight;
  showOptions("flight", flights.map(({ name, title, isNew }) => [name, isNew ? `${title}, new` : title]), wanted);
  $("flights").dataset.shown = store.view.flight;
  $("previous-flight").disabled = wanted === flights[0].name;
  $("following-flight").disabled = wanted === flights.at(-1).name;
  const least = flights.find((flight) => flight.name === leastUnderstood);
  $("season-advice").hidden = !least;
  showText("least-understood", least?.title);
  const taught = flights.filter((flight) => flight.isTaught).length;
  const checked = flights.filter((flight) => flight.isChecked).length;
  const added = flights.filter((flight) => flight.isNew).map((flight) => flight.title);
  const progress = `${counted(flights.length, "flight")}: ${taught} with strokes or clicks, and ${checked} with checked windows.`;
  showText("season-progress", added.length ? `${progress} New: ${added.join(", ")}.` : progress);
  showList("season-notes", notes);
}

onClicks({
  "previous-flight": () => leafFlights(-1),
  "following-flight": () => leafFlights(1),
  "least-understood": () => switchFlight(store.server.season.leastUnderstood),
});
$("flight").onchange = () => switchFlight($("flight").value);
