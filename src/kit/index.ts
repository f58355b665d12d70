// `pipechat/kit`: what the core and every tool file can build on. It knows no conversation. docs/kit.md describes
// each name, and each is a promise to tool authors, so add one only when a tool needs it.
export { isSecret, readAccess, readRuleFor, readVerdict, spellings } from './access/access.ts'
export {
  applyChange,
  type Change,
  checkWellFormed,
  type Existing,
  MAX_FILE_BYTES,
  notePlaceholders,
  type Plan,
  proposeChange,
} from './access/change.ts'
export { markPageSeen, markSeen, versionOf } from './access/seen.ts'
export { attempt, messageOf } from './errors.ts'
export { locateAlike, notFound, spellOut } from './files/lookalikes.ts'
export { userPath } from './files/own-folders.ts'
export { assertUnmoved, isInside, locate, type Place } from './files/paths.ts'
export { isFolder, openToRead, readAt, readPart, readSmallFile, statFile, withFile } from './files/read.ts'
export { type TextFile, textAt } from './files/text-file.ts'
export { replaceFile } from './files/write.ts'
export { flagField, secondsField } from './formats/fields.ts'
export { type Remote, readEntry, type ServerEntry, serversIn, serversOf } from './formats/mcp-entry.ts'
export { readScript, type Script } from './formats/script-header.ts'
export { type Skill, skillFolders, skillsIn } from './formats/skills.ts'
export { isModule } from './formats/tool-files.ts'
export {
  holdsLongNumber,
  isRounded,
  markLongNumbers,
  parseExact,
  quoteLongNumbers,
  stringifyExact,
} from './json/exact-numbers.ts'
export { isObject, mapValues } from './json/json.ts'
export { breathe, runInTime } from './long-work.ts'
export { startProcess } from './process/process.ts'
export { endSessions, livingProcesses } from './process/process-tree.ts'
export { type Running, readProgram, runProgram, startProgram } from './process/program.ts'
export { matchInTime, splitGlob } from './search/globs.ts'
export { checkPatternLength, proposeSearch, type Scope, type Search, showName, startSearch } from './search/search.ts'
export { MB } from './size.ts'
export { limited } from './stream.ts'
export {
  BOM,
  bomLength,
  characterStart,
  decodeText,
  type Encoding,
  encodeText,
  encodingOf,
  exactText,
  howToConvert,
  lastLineStart,
  nextLineStart,
  notValid,
  unitOf,
} from './text/encoding.ts'
export { graphemes } from './text/graphemes.ts'
export { MAX_KEY_BYTES, type Mask, maskedEnd, maskedStart, maskKeepingLines, PLACEHOLDER } from './text/keys.ts'
export { joinWithEndings, withEndingsOf, withLF } from './text/line-endings.ts'
export { endOf, firstCharacters, fromWholeCharacter, joinEnds, startOf, toWholeCharacter } from './text/long-text.ts'
export { IMAGE_TYPES, isBinary, mediaTypeOf, SAMPLE_BYTES } from './text/media.ts'
export { endsOrAll, invalidBytesNote, outputText, startOrAll } from './text/result.ts'
export { countLineBreaks, oneLine, textRoom } from './text/text.ts'
export { startTimer, type Timer, withTimeLimit } from './time.ts'
export { readBody, withDeadline } from './web.ts'
