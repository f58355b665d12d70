// Appends the AGENTS.md of a project subdirectory to the first tool result for a path in that directory.
import { dirname } from 'node:path'
import type { Access } from '../../api/tool.ts'
import { formatInstructionsHeading, InstructionLoader } from '../../config/instructions.ts'
import { getPathTargets, READ_PERMISSION } from '../../lib/access/access.ts'
import { attempt } from '../../lib/errors.ts'
import { isInside, locate } from '../../lib/files/paths.ts'
import { isFolder } from '../../lib/files/read.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'

function canReadFile(session: Session, file: string): boolean {
  const { config } = session
  const access = { ...getPathTargets(locate(file, config), config), readOnly: true }
  return session.permissions.getVerdict(READ_PERMISSION, access) === 'allow'
}

export const createInstructionLoader = (session: Session, workspace = session.config.workspace): InstructionLoader =>
  new InstructionLoader(
    workspace,
    (message) => session.emitNotice(message),
    (file) => canReadFile(session, file),
  )

/** Returns the directories from below `workspace` down to `path`, inclusive. */
function listDirectories(workspace: string, path: string): string[] {
  return isInside(path, workspace) ? [] : [...listDirectories(workspace, dirname(path)), path]
}

/** Whether the request contains the instructions. After a compaction or an undo they may have to be sent again. */
function hasInstructions({ protocol, items, state, body }: Session, file: string): boolean {
  const heading = formatInstructionsHeading(file)
  const containsHeading = (result?: { text: string }): boolean => result?.text.includes(heading) === true
  if (
    protocol.getSystemPrompt(body).includes(heading) ||
    [...state.roundCalls.values()].some(({ result }) => containsHeading(result))
  )
    return true
  return items.some((item) => protocol.decode(item).results?.some(containsHeading))
}

/** Returns the instructions of `directory` that the request lacks, except `targetPath`, which the call itself reads. */
function loadDirectory(turn: Turn, loader: InstructionLoader, directory: string, targetPath: string): string[] {
  const { session, instructionFiles } = turn
  const isFirstAccess = !instructionFiles.has(directory)
  const files = instructionFiles.getOrInsertComputed(directory, () => loader.findFiles(directory))
  const texts = files
    .filter((file) => file !== targetPath && !hasInstructions(session, file) && canReadFile(session, file))
    .map((file) => loader.loadFile(file))
  if (texts.length > 0 || (isFirstAccess && files.length === 0)) loader.reportUnloadedFiles(directory)
  return texts
}

/** Returns the text to append to a call's result. File tools pass their target's real path as the first alias. */
export function getDirectoryInstructions(turn: Turn, { aliases: [path] = [], runsProgram }: Access): string {
  const { session } = turn
  const { projectRoot } = session.config
  const isInProject =
    path?.startsWith('/') && isInside(projectRoot, path) && !path.includes('/node_modules/', projectRoot.length)
  if (!path || !isInProject || runsProgram || session.setup.system !== undefined) return ''
  const loader = createInstructionLoader(session)
  const texts = attempt(() =>
    listDirectories(session.config.workspace, isFolder(path) ? path : dirname(path)).flatMap((directory) =>
      loadDirectory(turn, loader, directory, path),
    ),
  )
  return (texts ?? []).map((text) => `\n\n[The project has instructions for this folder.] ${text}`).join('')
}
