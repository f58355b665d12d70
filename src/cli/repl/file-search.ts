// Fuzzy search among the files below the working directory, for @path completion.
import { walkDirectory } from '../../lib/search/walk.ts'

/** The listing stops at either limit, for example in a home directory. */
const MAX_LISTED_PATHS = 500_000
const LISTING_TIMEOUT_MS = 5000
const MAX_RESULTS = 50
/** A listing is reused for this multiple of its duration, so that only a slow one can be out of date. */
const CACHE_TIME_FACTOR = 20

interface IndexedPath {
  /** Ends with a slash if it is a directory. */
  path: string
  /** The normalized `path` and its last component. */
  key: string
  name: string
}

const toSearchKey = (text: string): string => text.normalize().toLowerCase()

async function listPaths(includesHidden: boolean): Promise<IndexedPath[]> {
  const indexedPaths: IndexedPath[] = []
  const deadline = Date.now() + LISTING_TIMEOUT_MS
  // A mention cannot express a name with a control character.
  const shouldSkip = (name: string): boolean =>
    name === 'node_modules' || (!includesHidden && name.startsWith('.')) || /\p{Cc}/u.test(name)
  for await (const batch of walkDirectory(process.cwd(), { workspace: process.cwd(), shouldSkip })) {
    for (const { relative, kind } of batch) {
      const key = toSearchKey(relative)
      const suffix = kind === 'folder' ? '/' : ''
      indexedPaths.push({ path: relative + suffix, key: key + suffix, name: key.slice(key.lastIndexOf('/') + 1) })
    }
    if (indexedPaths.length >= MAX_LISTED_PATHS || Date.now() > deadline) break
  }
  return indexedPaths
}

function containsSubsequence(text: string, characters: string[]): boolean {
  let offset = 0
  for (const character of characters) {
    offset = text.indexOf(character, offset) + 1
    if (offset === 0) return false
  }
  return true
}

/** Returns the paths that contain the characters of `rawQuery` in order, best match first. */
function rankPaths(indexedPaths: IndexedPath[], rawQuery: string): string[] {
  const query = toSearchKey(rawQuery)
  const characters = [...query]
  const wordStartPattern = new RegExp(`[ ._-]${RegExp.escape(query)}`)
  const criteria: ((candidate: IndexedPath) => boolean)[] = [
    ({ name, key }) => name === query || key.endsWith(`/${query}`),
    ({ name }) => name.startsWith(`${query}.`),
    ({ name }) => name.startsWith(query),
    ({ name }) => wordStartPattern.test(name),
    ({ name }) => name.includes(query),
    ({ key }) => key.includes(query),
    ({ name }) => containsSubsequence(name, characters),
    () => true,
  ]
  return indexedPaths
    .filter(({ key }) => containsSubsequence(key, characters))
    .map((candidate) => ({ path: candidate.path, rank: criteria.findIndex((isMet) => isMet(candidate)) }))
    .sort((a, b) => a.rank - b.rank || a.path.length - b.path.length)
    .slice(0, MAX_RESULTS)
    .map(({ path }) => path)
}

let cachedListing: Promise<IndexedPath[]> | undefined
let cacheExpiryTime = 0

async function refreshListing(includesHidden: boolean): Promise<IndexedPath[]> {
  const startTime = Date.now()
  cacheExpiryTime = Number.POSITIVE_INFINITY
  try {
    return await listPaths(includesHidden)
  } finally {
    cacheExpiryTime = Date.now() + CACHE_TIME_FACTOR * (Date.now() - startTime)
  }
}

/** Paths that git ignores are never included. */
export async function findPaths(query: string, includesHidden: boolean): Promise<string[]> {
  if (!cachedListing || Date.now() >= cacheExpiryTime) cachedListing = refreshListing(includesHidden)
  const matches = rankPaths(await cachedListing, query)
  // The file may be newer than the listing.
  if (matches.length === 0) cacheExpiryTime = Math.min(cacheExpiryTime, Date.now())
  return matches
}
