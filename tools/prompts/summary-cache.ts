// Caches each prompt's line in /help. Running one prompt lists them all, and must not parse a whole collection.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Host } from 'pipechat'
import { attempt, stamp, writePrivate } from 'pipechat/kit'

const FILE_NAME = 'prompt-summaries-1.json'

export interface Summary {
  description: string
  usage: string
}

/** By path and fingerprint of the prompt file. */
type Summaries = Map<string, Summary>

export class SummaryCache {
  private readonly path: string
  private readonly storedSummaries: Summaries
  private readonly currentSummaries: Summaries = new Map()

  constructor({ paths, refresh }: Host) {
    this.path = join(paths.cache, FILE_NAME)
    const readSummaries = (): Summaries => new Map(JSON.parse(readFileSync(this.path, 'utf8')))
    this.storedSummaries = (refresh ? undefined : attempt(readSummaries)) ?? new Map()
  }

  async getOrCreate(file: string, createSummary: () => Promise<Summary>): Promise<Summary> {
    const key = `${file} ${stamp(file)}`
    const summary = this.storedSummaries.get(key) ?? (await createSummary())
    this.currentSummaries.set(key, summary)
    return summary
  }

  /** Ignores a write error, because a missing cache only slows the next run. */
  save(): void {
    if (this.currentSummaries.keys().every((key) => this.storedSummaries.has(key))) return
    attempt(() => writePrivate(this.path, JSON.stringify([...this.currentSummaries])))
  }
}
