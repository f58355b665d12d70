// Keeps a guard in effect when its tool file fails to load, so that calls need approval instead of running unchecked.
import { readFileSync } from 'node:fs'
import { attempt } from '../lib/errors.ts'
import { decodeText } from '../lib/text/encoding.ts'
import type { ToolModule } from './modules.ts'
import type { ExtensionDefinition } from './toolbox.ts'

/** Also matches a misspelled event name, which is itself a cause of the failure. */
const GUARD_EVENT_PATTERN = /["'`](tool.?before|PreToolUse)["'`]/i

/** Returns a `tool.before` hook that always fails, if the file names that event or had such a hook when it last loaded. */
export function listFailedGuards(
  { name, file }: ToolModule,
  previousDefinitions: ExtensionDefinition[] = [],
): ExtensionDefinition[] {
  const hasGuard =
    previousDefinitions.some(({ on }) => on === 'tool.before') ||
    GUARD_EVENT_PATTERN.test(attempt(() => decodeText(readFileSync(file)).text) ?? '')
  if (!hasGuard) return []
  const loadError = `${file} did not load. Fix or remove it.`
  return [{ kind: 'hook', on: 'tool.before', name, description: '', parameters: {}, source: file, loadError }]
}
