// A season's lattice, by which a place in one flight is found again in another.

const UNMOVED = [1, 0, 0, 0, 1, 0];

/** Return the pixel of the flight on the lattice `to` that shows a pixel of the one on `from`. */
export function samePlace([column, row], from, to) {
  const [a, b, c, d, e, f] = from ?? UNMOVED;
  const [across, down, determinant] = [column - c, row - f, a * e - b * d];
  const [x, y] = [(e * across - b * down) / determinant, (a * down - d * across) / determinant];
  const [g, h, i, j, k, l] = to ?? UNMOVED;
  return [g * x + h * y + i, j * x + k * y + l];
}

/** Return the side of the lattice's squares in a flight's pixels. */
export const latticeSide = ([a, b, , d, e]) => Math.sqrt(Math.abs(a * e - b * d));
