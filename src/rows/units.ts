// Groups rows into requests.
import type { RowJob } from './job.ts'
import type { KeyedRow, RowSource, Unit } from './types.ts'

/** The byte limit of a pack if the context window is unknown. A pack that the provider rejects is split. */
const DEFAULT_PACK_BYTES = 100_000
/** Allows for a row's ID and a short answer. */
const ROW_OVERHEAD_BYTES = 64

export class PackBuilder {
  readonly #packSize: number
  readonly #maxBytes: number
  #rows: Unit = []
  #byteCount = 0

  constructor(job: RowJob, packSize = job.packSize) {
    this.#packSize = packSize
    this.#maxBytes = job.getInputByteLimit() ?? DEFAULT_PACK_BYTES
  }

  get isEmpty(): boolean {
    return this.#rows.length === 0
  }

  /** Returns the units that are complete once `row` is added. */
  add(row: KeyedRow): Unit[] {
    const { attachment } = row
    const byteCount = attachment.bytes + ROW_OVERHEAD_BYTES
    if (!('text' in attachment) || byteCount > this.#maxBytes) return [[row]]
    const units = this.#byteCount + byteCount > this.#maxBytes ? this.flush() : []
    this.#rows.push(row)
    this.#byteCount += byteCount
    return this.#rows.length < this.#packSize ? units : [...units, ...this.flush()]
  }

  /** Returns the incomplete pack, if any. */
  flush(): Unit[] {
    const units = this.isEmpty ? [] : [this.#rows]
    this.#rows = []
    this.#byteCount = 0
    return units
  }
}

/** Returns undefined for a row that needs no request or cannot be loaded. */
export async function tryLoadRow(job: RowJob, source: RowSource): Promise<KeyedRow | undefined> {
  const attachment = await Promise.try(() => source.loadAttachment()).catch(() => undefined)
  return attachment && job.addKey(attachment)
}

/** Yields the units for the distinct rows without a result. A row for which `isAlone` is true is not packed. */
export async function* iteratePendingUnits(
  job: RowJob,
  sources: AsyncIterable<RowSource>,
  isAlone?: (key: string) => boolean,
  isSkipped?: (key: string) => boolean,
): AsyncGenerator<Unit> {
  const packBuilder = new PackBuilder(job)
  const seenKeys = new Set<string>()
  job.store.refresh()
  for await (const source of sources) {
    const row = await tryLoadRow(job, source)
    if (!row || seenKeys.has(row.key) || isSkipped?.(row.key) || job.findResult(row)) continue
    seenKeys.add(row.key)
    yield* isAlone?.(row.key) ? [[row]] : packBuilder.add(row)
  }
  yield* packBuilder.flush()
}
