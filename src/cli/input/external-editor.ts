// Edits text in the user's external editor, and preserves rejected input in draft files.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { LARGE_FILE_MB, readOptionalFile } from '../../lib/files/read.ts'
import { createPrivateDirectory } from '../../lib/files/write.ts'
import type { App } from '../app.ts'

/** Writes `text` to a file with mode 0600 in a new private directory. Returns the file path. */
export function writeDraftFile(app: App, fileName: string, text: string): string {
  const parentDirectory = app.isPersistent ? join(paths.state, 'drafts') : tmpdir()
  createPrivateDirectory(parentDirectory)
  const filePath = join(mkdtempSync(join(parentDirectory, 'chat-')), fileName)
  writeFileSync(filePath, text, { mode: 0o600 })
  return filePath
}

interface EditOptions {
  /** The initial line number of the cursor. */
  line?: number
  /** Called when `parseText` throws. Returns the line at which to reopen the editor, or undefined to rethrow. */
  onValidationError?(error: unknown): Promise<number | undefined>
}

/** Opens `text` in the editor and passes the result to `parseText`. If that throws, the edited file is preserved. */
export async function editAndValidate<Result>(
  app: App,
  fileName: string,
  text: string,
  parseText: (editedText: string) => Result,
  { line, onValidationError }: EditOptions = {},
): Promise<Result> {
  const keyboard = await app.getKeyboard()
  const filePath = writeDraftFile(app, fileName, text)
  const deleteDraftFile = (): void => rmSync(dirname(filePath), { recursive: true, force: true })
  async function editUntilValid(lineNumber?: number): Promise<Result> {
    await keyboard.editFile(filePath, lineNumber)
    const editedText = readOptionalFile(filePath, LARGE_FILE_MB) ?? ''
    try {
      return parseText(editedText)
    } catch (error) {
      const retryLine = await onValidationError?.(error).catch(() => undefined)
      if (retryLine === undefined) throw error
      return editUntilValid(retryLine)
    }
  }
  try {
    const result = await editUntilValid(line)
    deleteDraftFile()
    return result
  } catch (error) {
    if (!readFileSync(filePath).equals(Buffer.from(text)))
      throw createUsageError(`${messageOf(error)}\nYour edit is saved in ${filePath}`)
    deleteDraftFile()
    throw error
  }
}

export const editText = (app: App, fileName: string, text: string): Promise<string> =>
  editAndValidate(app, fileName, text, (editedText) => editedText.trimEnd())
