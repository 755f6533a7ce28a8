// The latent of a seed, equal to `numpy.random.RandomState(seed).randn(size)`, so that the commands draw the same.

/** The 32-bit words of the Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998). */
function* twister(seed) {
  const state = new Uint32Array(624);
  state[0] = seed;
  for (let i = 1; i < 624; i++) state[i] = Math.imul(1812433253, state[i - 1] ^ (state[i - 1] >>> 30)) + i;
  for (let i = 0; ; i = (i + 1) % 624) {
    const joined = (state[i] & 0x80000000) | (state[(i + 1) % 624] & 0x7fffffff);
    let word = (state[i] = state[(i + 397) % 624] ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0));
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    yield (word ^ (word >>> 18)) >>> 0;
  }
}

/** Marsaglia's polar method, on uniform numbers of 53 bits. NumPy hands out the second of each pair first. */
function latent(seed, size) {
  const words = twister(seed);
  const uniform = () => ((words.next().value >>> 5) * 2 ** 26 + (words.next().value >>> 6)) / 2 ** 53;
  const normals = [];
  while (normals.length < size) {
    const x = 2 * uniform() - 1, y = 2 * uniform() - 1, square = x * x + y * y;
    if (square >= 1 || square === 0) continue;
    const scale = Math.sqrt((-2 * Math.log(square)) / square);
    normals.push(y * scale, x * scale);
  }
  return Float32Array.from(normals.slice(0, size));
}
