// Implements --until: runs a command when the model stops, and continues the turn with its output if it fails.
import { relative } from 'node:path'
import type { Hook, HookContext } from 'pipechat'
import { oneLine } from 'pipechat/kit'

const MAX_CONTINUATIONS = 5
const COMMAND_TIMEOUT_SECONDS = 3600
/** Leaves time for an approval prompt. */
const HOOK_TIMEOUT_SECONDS = 86_400

/** In auto mode the user has reviewed none of the code that `command` runs, so it is confined or needs approval. */
function runCheckCommand(command: string, context: HookContext): ReturnType<HookContext['callTool']> {
  const { isAuto, isReadOnly } = context.mode
  const args = { command, timeout: COMMAND_TIMEOUT_SECONDS }
  const confinedTool = isAuto ? context.findSubstitute('bash') : undefined
  return confinedTool
    ? context.callTool(confinedTool, { ...args, write: !isReadOnly }, { isApproved: true })
    : context.callTool('bash', args, { isApproved: !isAuto })
}

const checkHook: Hook<'answer'> = {
  hook: 'until',
  on: 'answer',
  option: 'until',
  timeout: HOOK_TIMEOUT_SECONDS,
  async run({ continuationCount }, context) {
    const { option: command = '' } = context
    const { text, failed } = await runCheckCommand(command, context)
    if (!failed) return {}
    if (continuationCount === MAX_CONTINUATIONS)
      return { stop: `\`${oneLine(command)}\` still fails after ${MAX_CONTINUATIONS} retries.` }
    return {
      context: `The task is not done: \`${command}\` failed.\n${text}\nFix the cause. Do not weaken the check or its tests.`,
    }
  },
}

const reportHook: Hook<'turn.end'> = {
  hook: 'until-report',
  on: 'turn.end',
  option: 'until',
  run({ events }, { listChangedFiles, workspace, warn }) {
    const names = listChangedFiles().map((path) => oneLine(relative(workspace, path)))
    // Outside a git repository, no snapshot records what a command changes.
    const hasSnapshots = events.some(({ type }) => type === 'files.end')
    warn(`Changed files${hasSnapshots ? '' : ', excluding changes by commands'}: ${names.sort().join(', ') || 'none'}`)
  },
}

export default (): Hook[] => [checkHook, reportHook]
