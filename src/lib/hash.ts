// Loaded lazily: `node:crypto` takes several milliseconds to load, and few runs compute a hash.
export const loadCrypto = (): typeof import('node:crypto') => process.getBuiltinModule('node:crypto')

export const sha256 = (content: string | Uint8Array): string =>
  loadCrypto().createHash('sha256').update(content).digest('hex')

/** Returns 128 cryptographically random bits as 32 hexadecimal digits. */
export const createRandomId = (): string => loadCrypto().randomBytes(16).toString('hex')
