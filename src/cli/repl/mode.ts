// Displays and cycles the mode in the REPL.
import { getMode, listModes } from '../../agent/mode.ts'
import type { App } from '../app.ts'
import { switchMode } from '../commands/approvals.ts'

export function describeMode({ flags, session }: App): string {
  const mode = getMode(session)
  if (mode === 'read-only') return mode
  if (flags.yes) return '-y: approves all tool calls'
  return mode === 'auto' ? 'auto mode' : 'changes require approval'
}

/** Returns the label that precedes the input prompt. The default mode has none. */
export const getModeLabel = ({ session }: App): string => (getMode(session) === 'ask' ? '' : getMode(session))

/** Switches to the next mode, and returns a one-line description of it. */
export async function cycleMode(app: App): Promise<string> {
  const { session, flags } = app
  // With --yes, auto mode approves nothing more.
  const modes = listModes(session).filter((mode) => mode !== 'auto' || !flags.yes)
  const nextMode = modes[modes.indexOf(getMode(session)) + 1] ?? 'ask'
  return (await switchMode(app, nextMode)).split('\n', 1)[0] ?? ''
}
