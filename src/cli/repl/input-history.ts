// The persistent input history of the REPL.
import { appendFileSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { maskSecrets } from '../../config/secrets.ts'
import { attempt } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { createPrivateDirectory, writePrivate } from '../../lib/files/write.ts'
import { isObject, tryParseJson } from '../../lib/json/json.ts'

const MAX_HISTORY_ENTRIES = 1000
const MAX_ENTRY_LENGTH = 10_000
const HISTORY_PATH = join(paths.state, 'history.jsonl')

/** Returns a map from each input line to its pasted @mentions, newest first. */
export function loadInputHistory(): Map<string, string[]> {
  // Corrupt lines are skipped, so that the rest of the history still loads.
  const lines = attempt(() => readFileSync(HISTORY_PATH, 'utf8').replaceAll('\0', ''))?.split('\n') ?? []
  if (lines.length > 2 * MAX_HISTORY_ENTRIES)
    attempt(() => writePrivate(HISTORY_PATH, lines.slice(-MAX_HISTORY_ENTRIES - 1).join('\n')))
  const entries = lines
    .slice(-MAX_HISTORY_ENTRIES - 1)
    .map(tryParseJson)
    .filter(isObject)
  const history = new Map<string, string[]>()
  for (const { text, pasted: pastedMentions = [] } of entries.reverse()) {
    if (!history.has(String(text))) history.set(String(text), [pastedMentions].flat().map(String))
  }
  return history
}

export function appendInputHistory(text: string, pastedMentions: string[]): void {
  if (text.length > MAX_ENTRY_LENGTH) return
  // Ignore write errors. On a full disk, the message must still reach the journal, which reports the error.
  attempt(() => {
    createPrivateDirectory(paths.state)
    const maskedMentions = pastedMentions.filter((mention) => text.includes(mention)).map(maskSecrets)
    const entry = {
      version: 1,
      text: maskSecrets(text),
      pasted: maskedMentions.length > 0 ? maskedMentions : undefined,
    }
    appendFileSync(HISTORY_PATH, `${JSON.stringify(entry)}\n`, { mode: 0o600 })
  })
}
