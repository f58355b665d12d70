// Pipes the events of each finished turn, as JSON Lines, to the commands in the `observers` setting.
import type { Host, Observer } from 'pipechat'
import { flagField, formatJsonLine, isObject, messageOf, readProgram, runProgram, secondsField } from 'pipechat/kit'

const DEFAULT_TIMEOUT_SECONDS = 5
const ENTRY_FIELDS = ['command', 'args', 'env', 'timeout', 'content']
/** An allowlist, so that event fields added later are private by default. */
const METADATA_FIELDS = new Set(
  'type at name id role model usage ms failed outcome decision reason agent session'.split(' '),
)

export default function loadObservers(host: Host): Observer[] {
  const entries = host.settings.observers ?? {}
  if (typeof entries !== 'object') {
    host.warn(`"observers" in config.yaml must map names to entries. Received a ${typeof entries}.`)
    return []
  }
  return Object.entries(entries).flatMap(([name, entry]) => {
    try {
      return createObserver(name, entry, host)
    } catch (error) {
      host.warn(`Skipped the observer "${name}" in config.yaml: ${messageOf(error)}`)
      return []
    }
  })
}

function createObserver(name: string, entry: unknown, host: Host): Observer {
  if (!isObject(entry)) throw new Error('the entry must be a map with "command"')
  const unknownField = Object.keys(entry).find((field) => !ENTRY_FIELDS.includes(field))
  if (unknownField) throw new Error(`unknown field "${unknownField}". Expected one of: ${ENTRY_FIELDS.join(', ')}`)
  const program = readProgram(entry, (text) => host.expand(text))
  const timeoutSeconds = secondsField('timeout', entry.timeout) ?? DEFAULT_TIMEOUT_SECONDS
  const includesContent = flagField('content', entry.content)
  return {
    observer: name,
    async run(events, { workspace, mask }) {
      const input = events.map((event) => formatJsonLine(includesContent ? event : stripContent(event))).join('')
      const { failure, stderr } = await runProgram(
        { ...program, cwd: workspace },
        { input, seconds: timeoutSeconds, mask },
      )
      if (failure) throw new Error(`${program.command} ${failure}\n${stderr}`.trim())
    },
  }
}

const stripContent = (event: Record<string, unknown>): Record<string, unknown> =>
  Object.fromEntries(Object.entries(event).filter(([field]) => METADATA_FIELDS.has(field)))
