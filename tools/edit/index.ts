import type { Context, Tool } from 'pipechat'
import {
  applyChange,
  type Change,
  checkWellFormed,
  countLineBreaks,
  decodeText,
  encodeText,
  explainInvalid,
  locateAlike,
  MB,
  notFound,
  PLACEHOLDER,
  type Place,
  type Plan,
  proposeChange,
  readAccess,
  readRule,
} from 'pipechat/kit'
import { explainMismatch } from './fuzzy-match.ts'

const MAX_RESULT_MEGABYTES = 32
/** The approval prompt suggests these rules only if they would allow the current call. */
const ALL_EDITS_SUGGESTION = { label: 'all edits in this workspace', rules: ['edit(*)', 'write(*)'] }

interface Edit {
  old: string
  new: string
  all?: boolean
}

class TextNotFoundError extends Error {}

export default {
  otherNames: ['MultiEdit'],
  description: 'Replace exact text in a file that you have read. `old` must occur once, unless `all` is set.',
  parameters: {
    type: 'object',
    properties: {
      path: { type: 'string' },
      old: { type: 'string' },
      new: { type: 'string' },
      all: { type: 'boolean' },
    },
    required: ['path', 'old', 'new'],
  },
  confined: true,

  async pre({ path, ...edit }, context) {
    if (!edit.old) throw new Error('`old` is empty. Pass the text to replace, or use write to replace the entire file.')
    if (edit.old === edit.new) throw new Error('`old` and `new` are identical. Pass the replacement text in `new`.')
    checkWellFormed('old', edit.old)
    checkWellFormed('new', edit.new)
    const resolvedPath = locateAlike(path, context)
    // Whether `old` matches reveals file content, so the permission rules for `read` also apply.
    const readVerdict = readRule(resolvedPath, context, 'edit')
    if (readVerdict === 'deny')
      throw new Error(`Cannot edit ${resolvedPath.name}: a permission rule restricts reading it.`)

    const proposal = await proposeChange(resolvedPath, context, (existingFile) => {
      if (!existingFile) throw notFound(resolvedPath, context.workspace)
      try {
        return planEdit(resolvedPath.name, existingFile.bytes, edit, context)
      } catch (error) {
        throw (
          (error instanceof TextNotFoundError &&
            createFuzzyMatchError(resolvedPath, existingFile.bytes, edit, context)) ||
          error
        )
      }
    })
    return Object.assign(proposal, { wider: ALL_EDITS_SUGGESTION }, readVerdict === 'ask' && { ask: true, exact: true })
  },

  run: applyChange,
} satisfies Tool<Edit & { path: string }, Change>

/** Approving an edit does not approve a read, so the error quotes the file only if `read` needs no approval. */
function createFuzzyMatchError(resolvedPath: Place, bytes: Buffer, edit: Edit, context: Context): Error | undefined {
  if (context.verdict('read', { ...readAccess(resolvedPath, context), readOnly: true }) !== 'allow') return undefined
  const explanation = explainMismatch(decodeText(bytes).text, edit, context)
  return explanation ? new Error(`\`old\` was not found. ${explanation}`) : undefined
}

function planEdit(name: string, bytes: Buffer, edit: Edit, context: Context): Plan {
  const decodedFile = decodeText(bytes)
  if (decodedFile.isExact) {
    const { text, ...plan } = editText(name, decodedFile.text, edit, context)
    return { ...plan, after: encodeText(text, decodedFile) }
  }
  const { cause, cure: hint } = explainInvalid(name, decodedFile.encoding)
  if (decodedFile.encoding !== 'utf-8') throw new Error(`${cause}, so editing it would lose bytes. ${hint}`)
  if (edit.old.includes('\uFFFD') && !bytes.includes(edit.old)) {
    throw new Error(
      `${cause}, and U+FFFD represents invalid bytes that \`old\` cannot match. Omit it from \`old\`. ${hint}`,
    )
  }
  // With a BOM, the file is UTF-8 with some corrupt bytes. Otherwise its encoding is unknown.
  const isLegacy = !decodedFile.hasBom
  const newCharacter = isLegacy && edit.new.match(/\P{ASCII}/gu)?.find((character) => !edit.old.includes(character))
  if (newCharacter) {
    throw new Error(
      `${cause}, so inserting "${newCharacter}" would mix two encodings. Use only ASCII in \`new\`. Or: ${hint}`,
    )
  }
  // Latin-1 maps each byte to one character, so invalid UTF-8 bytes round-trip unchanged.
  const toByteString = (text: string): string => Buffer.from(text).toString('latin1')
  const byteEdit = { ...edit, old: toByteString(edit.old), new: toByteString(edit.new) }
  const originalText = bytes.toString('latin1')
  if (isLegacy && mayChangeTrailByte(originalText, byteEdit)) {
    throw new Error(
      `${cause}, and \`old\` may start inside a two-byte character. Start it one character later. ${hint}`,
    )
  }
  const { text, ...plan } = editText(name, originalText, byteEdit, context)
  return { ...plan, after: Buffer.from(text, 'latin1') }
}

/** In Shift JIS, GBK and Big5, the second byte of a character can equal an ASCII letter or symbol, such as `\`. */
function mayChangeTrailByte(byteString: string, edit: Edit): boolean {
  if (edit.old[0] === edit.new[0] || !/^[@-~]/.test(edit.old)) return false
  for (let offset = byteString.indexOf(edit.old); offset !== -1; offset = byteString.indexOf(edit.old, offset + 1)) {
    if (byteString.charCodeAt(offset - 1) > 0x80) return true
  }
  return false
}

/** Edits the masked text, so `edit.old` can match a placeholder but cannot be used to guess a secret. */
function editText(
  name: string,
  originalText: string,
  edit: Edit,
  context: Context,
): Omit<Plan, 'after'> & { text: string } {
  const maskedText = context.mask(originalText)
  // The model knows a detected secret if it wrote the value itself or received it from the user.
  const oldText = maskedText.includes(edit.old) ? edit.old : context.mask(edit.old)
  const { after: editedText, count } = replaceText(maskedText, { ...edit, old: oldText }, maskedText !== originalText)
  const { text, isMoved } = context.unmask(editedText, originalText)
  const report = `Edited ${name} (${count} ${count === 1 ? 'replacement' : 'replacements'}).`
  // Unless `edit.new` contains a placeholder, only the text around a secret changes.
  const movesKey = isMoved && edit.new.search(PLACEHOLDER) !== -1
  return { text, movesKey, report }
}

const normalizeLineEndings = (text: string): string => text.replaceAll('\r\n', '\n')

/** Matching ignores line endings, unless the edit itself changes them. */
export function replaceText(originalText: string, edit: Edit, hasSecrets = false): { after: string; count: number } {
  const changesLineEndings =
    normalizeLineEndings(edit.old) === normalizeLineEndings(edit.new) || edit.old.endsWith('\r')
  const normalize = changesLineEndings ? String : normalizeLineEndings
  const text = normalize(originalText)
  const oldText = normalize(edit.old)
  const replacement = normalize(edit.new)

  const findMatch = createMatchFinder(text, oldText, hasSecrets)
  const unchangedSegments: string[] = []
  let matchEnd = 0
  for (let offset = findMatch(0); offset !== -1; offset = findMatch(matchEnd)) {
    unchangedSegments.push(text.slice(matchEnd, offset))
    matchEnd = offset + oldText.length
  }
  const matchCount = unchangedSegments.length
  unchangedSegments.push(text.slice(matchEnd))

  if (matchCount === 0)
    throw new TextNotFoundError('`old` was not found. Read the file and copy the text exactly, spaces included.')
  if (!edit.all && findMatch(findMatch(0) + 1) !== -1) {
    throw new Error(`\`old\` occurs ${Math.max(matchCount, 2)} times. Include more surrounding text, or set \`all\`.`)
  }
  if (text.length + matchCount * (replacement.length - oldText.length) > MAX_RESULT_MEGABYTES * MB) {
    throw new Error(`The edited file would exceed the ${MAX_RESULT_MEGABYTES} MB limit.`)
  }
  const editedText =
    text === originalText
      ? unchangedSegments.join(replacement)
      : joinWithLineEndings(unchangedSegments, oldText, replacement, originalText)
  return { after: editedText, count: matchCount }
}

/** Returns an `indexOf` equivalent that skips matches which would split a placeholder and lose its secret. */
function createMatchFinder(text: string, oldText: string, hasSecrets: boolean): (startOffset: number) => number {
  const placeholderOffsets = new Set<number>()
  for (const { 0: placeholder, index } of hasSecrets ? text.matchAll(PLACEHOLDER) : []) {
    for (let offset = index + 1; offset < index + placeholder.length; offset++) placeholderOffsets.add(offset)
  }
  return (startOffset) => {
    let offset = text.indexOf(oldText, startOffset)
    while (offset !== -1 && (placeholderOffsets.has(offset) || placeholderOffsets.has(offset + oldText.length)))
      offset = text.indexOf(oldText, offset + 1)
    return offset
  }
}

/** Unchanged lines keep their line endings. Each inserted line takes the ending of the line that it replaces. */
function joinWithLineEndings(
  unchangedSegments: string[],
  oldText: string,
  replacement: string,
  originalText: string,
): string {
  const lineEndings = originalText.match(/\r?\n/g) ?? []
  // The common prefix and suffix of `oldText` and `replacement` are unchanged context.
  const minLength = Math.min(oldText.length, replacement.length)
  let prefixLength = 0
  while (prefixLength < minLength && oldText[prefixLength] === replacement[prefixLength]) prefixLength++
  let suffixLength = 0
  while (suffixLength < minLength - prefixLength && oldText.at(-1 - suffixLength) === replacement.at(-1 - suffixLength))
    suffixLength++
  const [commonPrefix, commonSuffix] = [oldText.slice(0, prefixLength), oldText.slice(oldText.length - suffixLength)]
  const insertedText = replacement.slice(prefixLength, replacement.length - suffixLength)
  const removedLineCount = countLineBreaks(oldText.slice(prefixLength, oldText.length - suffixLength))

  let lineIndex = 0
  const getLineEnding = (index: number) => lineEndings[index] ?? lineEndings.at(-1) ?? '\n'
  const restoreLineEndings = (text: string) => text.replaceAll('\n', () => getLineEnding(lineIndex++))
  const formatInsertion = () => {
    let nextLineIndex = lineIndex
    const lastLineIndex = lineIndex + Math.max(removedLineCount - 1, 0)
    lineIndex += removedLineCount
    return insertedText.replaceAll('\n', () => getLineEnding(Math.min(nextLineIndex++, lastLineIndex)))
  }
  return unchangedSegments.reduce(
    (result, segment, index) =>
      result +
      (index ? restoreLineEndings(commonPrefix) + formatInsertion() + restoreLineEndings(commonSuffix) : '') +
      restoreLineEndings(segment),
    '',
  )
}
