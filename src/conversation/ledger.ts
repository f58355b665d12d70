// Token usage across all conversations. Most of it is in the journals. usage.jsonl contains the usage of --each rows
// and of deleted conversations.
import { appendFileSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { createPrivateDirectory } from '../lib/files/write.ts'
import { isObject, tryParseJson } from '../lib/json/json.ts'
import type { Usage } from '../protocols/types.ts'
import { addUsage, getEventUsage, type StoredEvent } from './events.ts'
import { getUncheckedJournalPath } from './journal.ts'
import { listConversationNames } from './session-index.ts'

const LEDGER_VERSION = 1
const FLUSH_INTERVAL_MS = 2000
const ledgerPath = join(paths.state, 'usage.jsonl')

export interface UsageRecord {
  at: number
  model: string
  usage: Usage
}

/** Aggregates usage and periodically appends one record per model to usage.jsonl. Stores no message text. */
export class UsageLedger {
  private readonly pendingRecords = new Map<string, UsageRecord>()
  private readonly warn: (message: string) => void
  private lastFlushTime = Date.now()

  constructor(warn: (message: string) => void) {
    this.warn = warn
  }

  add(model: string, usage: Usage, timestamp = Date.now()): void {
    // Usage with unknown fields is aggregated separately, because one `undefined` value makes a sum `undefined`.
    const key = `${new Date(timestamp).toDateString()} ${model} ${usage.cost === undefined} ${usage.input === undefined}`
    this.pendingRecords.set(key, { at: timestamp, model, usage: addUsage(this.pendingRecords.get(key)?.usage, usage) })
    if (Date.now() - this.lastFlushTime > FLUSH_INTERVAL_MS) this.flush()
  }

  /** Copies the usage totals of the conversation `name` to the ledger before its journal is deleted. */
  importJournalUsage(name: string): void {
    for (const { model, usage, at } of readJournalUsage(name, 0)) this.add(model, usage, at)
    this.flush()
  }

  flush(): void {
    this.lastFlushTime = Date.now()
    if (this.pendingRecords.size === 0) return
    // The leading newline terminates any partial line from a crash.
    const lines = [...this.pendingRecords.values()].map(
      (usageRecord) => `\n${JSON.stringify({ version: LEDGER_VERSION, ...usageRecord })}`,
    )
    try {
      createPrivateDirectory(paths.state)
      appendFileSync(ledgerPath, lines.join(''), { mode: 0o600 })
      this.pendingRecords.clear()
    } catch (error) {
      this.warn(`Cannot write ${ledgerPath}, so /usage will omit some requests: ${messageOf(error)}`)
    }
  }
}

/** Yields the JSON objects on the lines of `file`, unless it was last modified before `startTime`. */
function* readJsonRecords(
  file: string,
  startTime: number,
  shouldParseLine: (line: string) => boolean,
): Generator<unknown> {
  if ((statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0) < Math.max(1, startTime)) return
  for (const line of readFileSync(file, 'utf8').split('\n')) {
    const record = shouldParseLine(line) && tryParseJson(line)
    if (isObject(record)) yield record
  }
}

function* readJournalUsage(name: string, startTime: number): Generator<UsageRecord> {
  const shouldParseLine = (line: string): boolean => /^\{"type":"(start|set)"/.test(line) || line.includes('"usage":')
  let model = 'unknown'
  let conversationStartTime = 0
  for (const event of readJsonRecords(
    getUncheckedJournalPath(name),
    startTime,
    shouldParseLine,
  ) as Iterable<StoredEvent>) {
    const { at = 0 } = event
    if (event.type === 'start') conversationStartTime = at
    if (event.type === 'set') model = String(event.body.model)
    const usage = getEventUsage(event)
    const fallbackModel = event.type === 'row' ? event.model?.replace(/^[^/]*\//, '') : undefined
    // A fork starts with copies of its parent's events, whose timestamps precede its `start` event.
    if (usage && at >= conversationStartTime) yield { at, model: fallbackModel ?? model, usage }
  }
}

export function* readUsageSince(startTime: number): Generator<UsageRecord> {
  const ledgerRecords = readJsonRecords(ledgerPath, startTime, () => true) as Iterable<UsageRecord>
  for (const usageRecords of [
    ledgerRecords,
    ...listConversationNames().map((name) => readJournalUsage(name, startTime)),
  ]) {
    for (const usageRecord of usageRecords) if (usageRecord.at >= startTime) yield usageRecord
  }
}
