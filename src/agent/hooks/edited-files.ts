// Makes a formatter's change part of the edit that triggered it: the model gets the diff, so its view is not stale.
import { readFileSync, statSync } from 'node:fs'
import { maskToolOutput } from '../../config/secrets.ts'
import { computeFileVersion, getReadState, setReadState } from '../../kit/access/read-state.ts'
import { evaluateReadRules, readAccess } from '../../lib/access/access.ts'
import { attempt } from '../../lib/errors.ts'
import { locate } from '../../lib/files/paths.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import { formatHunks } from '../../lib/text/hunks.ts'
import type { CallContext } from '../tool-calls/context.ts'

const readFileBytes = (path: string): Buffer | undefined =>
  attempt(() => (statSync(path).isFile() ? readFileSync(path) : undefined))

export const toMaskedText = (bytes: Buffer): string => maskToolOutput(decodeText(bytes).text)

/** Returns a function that describes how the files of the call have changed since, and updates their read state. */
export function watchEditedFiles({ context, originals }: CallContext): () => Promise<string[]> {
  const editedFiles = [...originals.keys()].flatMap((path) => {
    const bytes = readFileBytes(path)
    if (!bytes) return []
    const readState = getReadState(path, context)
    const isCurrent = readState?.version === computeFileVersion(statSync(path), () => bytes)
    return { path, bytes, readState: isCurrent ? readState : undefined }
  })

  return async () => {
    const notes: string[] = []
    for (const { path, bytes, readState } of editedFiles) {
      const newBytes = readFileBytes(path)
      if (!newBytes) continue
      const resolvedPath = locate(path, context)
      const isChanged = !newBytes.equals(bytes)
      if (isChanged && evaluateReadRules(readAccess(resolvedPath, context), context) !== 'allow') {
        notes.push(`A hook then changed ${resolvedPath.name}.`)
        continue
      }
      // The version of a large file depends on its timestamps, so it is updated even if the content is unchanged.
      const version = computeFileVersion(statSync(path), () => newBytes)
      if (readState) setReadState(path, { ...readState, version }, context)
      if (!isChanged) continue
      const hunks = formatHunks(await import('diff'), toMaskedText(bytes), toMaskedText(newBytes))
      notes.push(`A hook then changed ${resolvedPath.name}:\n${hunks}`)
    }
    return notes
  }
}
