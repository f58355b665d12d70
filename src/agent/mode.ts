// The mode of a conversation: a single view of its auto and read-only settings.
import { containsHomeDirectory } from '../config/project.ts'
import { createUsageError } from '../lib/errors.ts'
import { configureRequest } from './request/configure.ts'
import type { Session } from './session.ts'

const MODES = ['ask', 'auto', 'read-only'] as const

/** `ask`: changes need approval. `auto`: confined changes need none. `read-only`: no call may have side effects. */
export type Mode = (typeof MODES)[number]

export function getMode({ state, permissions }: Session): Mode {
  if (state.setup?.readOnly) return 'read-only'
  return permissions.isAuto ? 'auto' : 'ask'
}

/** Returns the modes that `setMode` accepts in this workspace, in cycle order. */
export const listModes = ({ config }: Session): Mode[] =>
  MODES.filter((mode) => mode !== 'auto' || !containsHomeDirectory(config.workspace))

/** Records `mode`, which also applies to the next call of a running turn. `read-only` preserves the auto setting. */
export async function setMode(session: Session, mode: Mode): Promise<void> {
  if (!MODES.includes(mode)) throw createUsageError(`Invalid mode "${mode}". Expected one of: ${MODES.join(', ')}.`)
  const readOnly = mode === 'read-only'
  if (!readOnly) session.permissions.setAuto(mode === 'auto')
  // Auto mode may also enable tools that were withheld because approval was unavailable.
  if (session.state.setup || readOnly)
    await configureRequest(session, {
      readOnly: readOnly === (getMode(session) === 'read-only') ? undefined : readOnly,
    })
}
