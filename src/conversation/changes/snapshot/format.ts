// The files in a snapshot directory, from which the changes of a command can be found after a crash. `pack` contains
// the encrypted copies, `listings` is a log of directory listings, and each `ID.json` is one snapshot.
import { closeSync, openSync, rmSync, writeSync } from 'node:fs'
import { join } from 'node:path'
import { readPart } from '../../../lib/files/read.ts'
import { applyKeystream, type Chunks, readChunks } from '../chunks.ts'
import type { FileEntry, Listing, Tree } from './scan.ts'

export const SNAPSHOT_VERSION = 2

export interface Snapshot {
  version: number
  root: string
  /** Start time of the command. A file with an earlier birth time was not created by the command. */
  began: number
  /** The encryption key of the pack. */
  key: string
  /** The length of the part of `listings` that describes this snapshot. */
  listingBytes: number
  /** The object directories of the submodules. */
  alternates: string[]
  /** Path of the file in which other conversations publish their changes. */
  changeLog?: string
}

type FileRow = [
  name: string,
  inode: number,
  size: number,
  mode: number,
  timestamps: number,
  isRacy: number,
  source: FileEntry['source'] | null,
]
/** A row without a mode removes the directory. */
type ListingRow = [directory: string, mode?: number, files?: FileRow[], inode?: number]

/** After a failed append, the next one overwrites the partial data. */
export class AppendOnlyFile {
  readonly #path: string
  #fd?: number
  size = 0

  constructor(path: string) {
    this.#path = path
  }

  /** Returns the offset of the appended data. */
  append(chunks: Chunks): number {
    this.#fd ??= openSync(this.#path, 'w', 0o600)
    const startOffset = this.size
    let position = startOffset
    for (const chunk of chunks) {
      for (let written = 0; written < chunk.length;)
        written += writeSync(this.#fd, chunk, written, chunk.length - written, position + written)
      position += chunk.length
    }
    this.size = position
    return startOffset
  }

  delete(): void {
    if (this.#fd !== undefined) closeSync(this.#fd)
    rmSync(this.#path, { force: true })
    this.#fd = undefined
    this.size = 0
  }
}

export const getPackPath = (directory: string): string => join(directory, 'pack')
export const getListingsPath = (directory: string): string => join(directory, 'listings')

export const readPackedContent = (directory: string, key: string, offset: number, size: number): Chunks =>
  size === 0 ? [] : applyKeystream(readChunks(getPackPath(directory), size, offset), key, offset)

export function formatListing(directory: string, listing?: Listing): string {
  const files = listing?.files.map(
    ({ path, inode, size, mode, timestamps, isRacy, source = null }): FileRow => [
      path.slice(directory.length + 1),
      inode,
      size,
      mode,
      timestamps,
      Number(isRacy),
      source,
    ],
  )
  return `${JSON.stringify((listing ? [directory, listing.mode, files, listing.inode] : [directory]) satisfies ListingRow)}\n`
}

export function readTree(snapshotDirectory: string, { listingBytes }: Snapshot): Tree {
  const tree: Tree = new Map()
  for (const line of `${readPart(getListingsPath(snapshotDirectory), 0, listingBytes)}`.split('\n').slice(0, -1)) {
    const [directory, directoryMode, rows = [], directoryInode = 0] = JSON.parse(line) as ListingRow
    const files = rows.map(
      ([name, inode, size, mode, timestamps, isRacy, source]): FileEntry => ({
        path: `${directory}/${name}`,
        inode,
        size,
        mode,
        timestamps,
        isRacy: isRacy === 1,
        source: source ?? undefined,
      }),
    )
    if (directoryMode === undefined) tree.delete(directory)
    // As a racy listing, it is read again, so its other metadata is not stored.
    else
      tree.set(directory, {
        mode: directoryMode,
        files,
        subdirectories: [],
        isRacy: true,
        inode: directoryInode,
        size: 0,
        timestamps: 0,
      })
  }
  return tree
}
