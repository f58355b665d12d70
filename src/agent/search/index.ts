// A vendor's own web search. Only a conversation that uses it loads this directory.
export { parseSources, sliceAfterLastSearch } from './parse.ts'
export { prepareSearchRequest, retainContainer } from './prepare.ts'
export { SearchReporter } from './reporter.ts'
