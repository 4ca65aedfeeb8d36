// What the maps of the report pages and of `agriuq label` share. Their coordinates are an image's
// rows and columns, and zoom 0 shows its pixels at full size.

/** Return a Leaflet map in `element`, with any more of Leaflet's `options`. */
function pixelMap(element, options) {
  const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
  return L.map(element, { crs, attributionControl: false, preferCanvas: true, ...options });
}

/** Return a marker that shows a user's text, which stays text. */
function plotLabel(place, textContent) {
  const html = Object.assign(document.createElement("span"), { textContent });
  const icon = L.divIcon({ className: "plot-label", html, iconSize: [0, 0] });
  return L.marker(place, { icon, interactive: false, keyboard: false });
}

/** Return a length as it is on the ground, or in pixels where their size is not known. */
function lengthText(pixels, metresPerPixel) {
  if (!metresPerPixel) return `${+pixels.toPrecision(3)} px`;
  const metres = pixels * metresPerPixel;
  return metres < 1 ? `${+(100 * metres).toPrecision(2)} cm` : `${+metres.toPrecision(3)} m`;
}

/** Return the largest of 1, 2 and 5 times a power of ten that is at most `most`. */
function roundStep(most) {
  const decade = 10 ** Math.floor(Math.log10(most));
  return decade * ([5, 2].find((factor) => factor * decade <= most) ?? 1);
}

/** Leaflet's scale bar with the option `metresPerPixel`. Its own has no lengths below a metre. */
const ScaleBar = L.Control.Scale.extend({
  options: { imperial: false, maxWidth: 140 },

  _updateMetric(mostPixels) {
    const unit = this.options.metresPerPixel ?? 1;
    const pixels = roundStep(mostPixels * unit) / unit;
    this._updateScale(this._mScale, lengthText(pixels, this.options.metresPerPixel), pixels / mostPixels);
  },
});
