// Exposes piped text to tools as a file. Inlined text is written to a spill file on first use.
import { existsSync } from 'node:fs'
import { protocols } from '../../protocols/protocols.ts'
import type { Session } from '../session.ts'

export function getPipedInputPath(session: Session): string | undefined {
  const { pipedMessage } = session.state
  if (!pipedMessage) return session.parent && getPipedInputPath(session.parent)
  const { location, item, api } = pipedMessage
  if ('path' in location) return existsSync(location.path) ? location.path : undefined
  if (session.pipedInputFile?.item === item) return session.pipedInputFile.path
  const { blobs } = session.conversation
  const { text = '' } = protocols[api].decode(item)
  const path = blobs.writeSpillFile(text.slice(location.from, location.to))
  blobs.deleteOnExit(path)
  session.pipedInputFile = { item, path }
  return path
}
