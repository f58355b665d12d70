import type { Context, Tool } from 'pipechat'
import {
  applyChange,
  type Change,
  checkWellFormed,
  decodeText,
  type Existing,
  encodeText,
  explainInvalid,
  locateAlike,
  type Place,
  type Plan,
  proposeChange,
  withEndingsOf,
} from 'pipechat/kit'

const BOM = '\uFEFF'
/** The approval prompt suggests these rules only if they would allow the current call. */
const ALL_EDITS_SUGGESTION = { label: 'all edits in this workspace', rules: ['edit(*)', 'write(*)'] }

export default {
  description: 'Create a file, with its folders, or replace all of its content.',
  parameters: {
    type: 'object',
    properties: { path: { type: 'string' }, content: { type: 'string' } },
    required: ['path', 'content'],
  },
  confined: true,

  async pre({ path, content }, context) {
    if (path.endsWith('/')) throw new Error(`${path} is a directory path. Expected a file path.`)
    checkWellFormed('content', content)
    const resolvedPath = locateAlike(path, context)
    const proposal = await proposeChange(resolvedPath, context, (existingFile) => {
      if (!existingFile) return planNewFile(resolvedPath, content)
      if (!existingFile.seen && resolvedPath.spelledOut) {
        throw new Error(
          `${resolvedPath.spelledOut} exists and has a visually identical name. Read it, or choose another name.`,
        )
      }
      return planOverwrite(resolvedPath, existingFile, content, context)
    })
    // Creating or overwriting a file must not bypass the permission rules for `edit`.
    const { targets, aliases } = proposal
    const editVerdict = context.verdict('edit', { targets, aliases, readOnly: true })
    if (editVerdict === 'deny') throw new Error(`A permission rule denies changing ${resolvedPath.name}.`)
    return Object.assign(proposal, { wider: ALL_EDITS_SUGGESTION }, editVerdict === 'ask' && { mustAsk: true })
  },

  run: applyChange,
} satisfies Tool<{ path: string; content: string }, Change>

function planNewFile({ name }: Place, content: string): Plan {
  const newBytes = Buffer.from(content)
  return { after: newBytes, report: `Created ${name} (${newBytes.length} bytes).` }
}

/** Preserves the existing file's encoding, BOM, line endings and masked secrets. */
function planOverwrite({ name }: Place, existingFile: Existing, content: string, context: Context): Plan {
  const decodedFile = decodeText(existingFile.bytes)
  if (!decodedFile.isExact) {
    const { cause, cure: hint } = explainInvalid(name, decodedFile.encoding)
    const editHint = decodedFile.encoding === 'utf-8' ? ' Or use edit, which preserves them.' : ''
    throw new Error(`${cause}, so writing it would lose bytes. ${hint}${editHint}`)
  }
  assertReadIsCurrent(name, existingFile)
  const hasDuplicateBom = decodedFile.hasBom && content.startsWith(BOM) && !decodedFile.text.startsWith(BOM)
  const inputText = hasDuplicateBom ? content.slice(BOM.length) : content
  const normalizedText = withEndingsOf(context.mask(decodedFile.text), inputText)
  const { text, isMoved } = context.unmask(normalizedText, decodedFile.text)
  const newBytes = encodeText(text, decodedFile)
  const note =
    (normalizedText === inputText ? '' : ' Its line endings were kept.') +
    getLineNumberWarning(decodedFile.text, inputText)
  return { after: newBytes, movesKey: isMoved, report: `Replaced ${name} (${newBytes.length} bytes).${note}` }
}

/** A model may copy the line numbers from `read` output. They can also be intentional, so this only warns. */
function getLineNumberWarning(oldText: string, content: string): string {
  const hasLineNumbers = (text: string): boolean => /^1\t.*\r?\n2\t/.test(text)
  const warning = ' Its lines now start with numbers. If those came from `read`, write it again without them.'
  return hasLineNumbers(content) && !hasLineNumbers(oldText) ? warning : ''
}

/** Throws unless the model has seen all of the file's current content. */
function assertReadIsCurrent(name: string, { bytes, seen, isStale }: Existing): void {
  if (!seen && bytes.length > 0)
    throw new Error(`${name} exists and has not been read, so it was not written. Read it first, or use edit.`)
  if (isStale) throw new Error(`${name} has changed since it was read, so it was not written. Read it again.`)
  if (seen?.unreadFrom === undefined) return
  const offset = seen.unreadFrom === 0 ? 1 : -seen.unreadFrom
  throw new Error(
    `Only a part of ${name} was read, and writing would lose the rest. Use edit, or continue reading at offset=${offset}.`,
  )
}
