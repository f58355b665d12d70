// Updates the detected secrets before the output of a tool or a hook is masked.
import { evaluateReadRules, readAccess } from '../../lib/access/access.ts'
import { locate } from '../../lib/files/paths.ts'
import type { Turn } from '../turn.ts'
import { createContext } from './context.ts'

export async function scanForSecrets(turn: Turn, toolName = ''): Promise<void> {
  const { session, signal } = turn
  const { createMaskedSpill, updateSecretDetection } = await import('../../config/detection/index.ts')
  await updateSecretDetection(session.config.workspace, {
    signal,
    notify: (message) => session.emitNotice(message),
    isReadOnlyTool: Boolean(session.toolbox.definition('tool', toolName)?.readOnly),
    isReadAllowed(path) {
      const { context } = createContext(turn, { id: '', name: toolName, arguments: '' }, createMaskedSpill)
      return evaluateReadRules(readAccess(locate(path, context), context), context) === 'allow'
    },
  })
}
